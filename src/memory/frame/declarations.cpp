#include "memory/frame/declarations.hpp"

#include <algorithm>
#include <utility>

namespace stepgraph::detail {

Declarations::Declarations(CaptureNotes& notes, bool collects_origins) : notes_{notes} {
  if (collects_origins) origins_.emplace();
}

void Declarations::begin(cudaStream_t stream, Operation kind, Source source) noexcept {
  if (depth_++ > 0) {
    if (kind == Operation::undeclared || thread_ != std::this_thread::get_id()) withdraw();
    return;
  }
  touches_.clear();
  starts_early_ = false;
  thread_ = std::this_thread::get_id();
  stream_ = stream;
  kind_ = kind;
  is_declared_ = has_frontier_ = false;
  if (kind == Operation::undeclared && !origins_) return;
  try {
    if (origins_) origins_->begin(kind, source);
    cuda::CaptureState state = cuda::capture_state(stream);
    if (state.graph == nullptr) return;
    frontier_ = std::move(state.frontier);
    const bool may_fork = kind != Operation::launch && !frontier_.empty();
    forked_ = may_fork ? cuda::dependents_of(frontier_[0]) : cuda::Nodes{};
    has_frontier_ = true;
    is_declared_ = kind != Operation::undeclared;
  } catch (...) {  // NOLINT(bugprone-empty-catch): the operation itself reports a broken stream.
  }
}

void Declarations::end() noexcept {
  std::erase_if(listed_, [this](const Listed& listed) { return listed.depth == depth_; });
  if (--depth_ > 0 || !has_frontier_) return;
  const bool is_declared = std::exchange(is_declared_, false);
  try {
    if (is_declared || origins_) claim_nodes(is_declared);
  } catch (...) {  // NOLINT(bugprone-empty-catch): nodes that are not claimed keep their place.
  }
}

cuda::Nodes Declarations::added_nodes() const {
  cuda::Nodes chain;
  cuda::Nodes at = cuda::capture_state(stream_).frontier;
  while (!std::ranges::is_permutation(at, frontier_)) {
    const bool is_full = kind_ == Operation::launch && !chain.empty();
    if (is_full || at.size() != 1 || std::ranges::count(forked_, at[0]) > 0) return {};
    chain.push_back(at[0]);
    at = cuda::dependencies_of(at[0]).nodes;
  }
  return chain;
}

void Declarations::claim_nodes(bool is_declared) {
  for (cudaGraphNode_t node : added_nodes()) {
    if (origins_) notes_.origins[node] = origins_->finish(is_declared);
    if (!is_declared) continue;
    notes_.nodes[node].touches = touches_;
    notes_.nodes[node].starts_early = starts_early_;
  }
}

void Declarations::touch(const void* address, std::size_t bytes, Access access,
                         const Storage* owner) {
  if (!is_declared_ || bytes == 0) return;
  const auto begin = reinterpret_cast<std::uintptr_t>(address);
  const plan::Touch touch{begin, begin + bytes, access != Access::read};
  const auto covers = [&](const Listed& listed) {
    return listed.touch.begin <= touch.begin && touch.end <= listed.touch.end;
  };
  // Taking the address of what is listed says nothing new. Anything else may be written.
  if (access == Access::unknown && std::ranges::any_of(listed_, covers)) return;
  if (access != Access::unknown) listed_.push_back({touch, depth_});
  touches_.push_back(touch);
  if (origins_) origins_->add_owner(owner, touch);
}

// Code that was compiled for a card before Hopper has no wait in it, whatever card runs it.
void Declarations::allow_early_start(const void* kernel) {
  if (!is_declared_ || kind_ != Operation::launch) return;
  const auto [known, is_new] = kernels_that_wait_.emplace(kernel, false);
  if (is_new) {
    cudaFuncAttributes attributes{};
    cuda::check(cudaFuncGetAttributes(&attributes, kernel), "look up a kernel");
    known->second = attributes.ptxVersion >= 90;
  }
  starts_early_ = known->second;
}

}  // namespace stepgraph::detail

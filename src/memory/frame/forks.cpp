#include "memory/frame/forks.hpp"

#include <algorithm>
#include <utility>

#include "stepgraph/error.hpp"

namespace stepgraph::detail {

bool Forks::owns(cudaStream_t stream) const {
  return stream == stream_ ||
         std::ranges::any_of(open_, [&](const Open& fork) { return stream_of(fork.id) == stream; });
}

void Forks::enter_arm(cudaStream_t stream) {
  outer_streams_.push_back(std::exchange(stream_, stream));
}

void Forks::leave_arm() noexcept {
  stream_ = outer_streams_.back();
  outer_streams_.pop_back();
}

int Forks::open() {
  const auto is_taken = [this](std::size_t side) {
    return std::ranges::any_of(
        open_, [&](const Open& fork) { return fork.depth == depth() && fork.side == side; });
  };
  std::size_t side = 1;  // 0 is the arm's own.
  while (is_taken(side)) ++side;
  cudaStream_t stream = stream_;
  if (!are_inline_) {
    const Device::SideStream& fork = device_.side_stream(depth(), side);
    stream = fork.stream.get();
    cuda::order_after(stream, stream_, fork.event);
  }
  const auto id = static_cast<int>(streams_.size());
  streams_.push_back(stream);
  open_.push_back({id, depth(), side, stream_});
  return id;
}

bool Forks::is_open(int fork) const {
  return std::ranges::find(open_, fork, &Open::id) != open_.end();
}

void Forks::join(int fork) {
  const auto open = std::ranges::find(open_, fork, &Open::id);
  if (open->depth < depth())
    throw UsageError{"a fork from outside a branch cannot be joined in it"};
  if (!are_inline_) {
    cuda::order_after(open->parent, stream_of(fork),
                      device_.side_stream(open->depth, open->side).event);
  }
  open_.erase(open);
}

std::optional<int> Forks::innermost() const {
  if (open_.empty() || open_.back().depth < depth()) return std::nullopt;
  return open_.back().id;
}

}  // namespace stepgraph::detail

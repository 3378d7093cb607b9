#include "memory/frontier.hpp"

#include <algorithm>

namespace stepgraph::detail {

void Frontier::visit(const cuda::Nodes& frontier) {
  for (cuda::Nodes pending = frontier; !pending.empty();) {
    cudaGraphNode_t node = pending.back();
    pending.pop_back();
    if (before_barrier_.contains(node) || !since_barrier_.insert(node).second) continue;
    const cuda::Nodes parents = cuda::dependencies_of(node).nodes;
    pending.insert(pending.end(), parents.begin(), parents.end());
    // A node with a parent after the barrier is behind the barrier through that parent.
    if (!std::ranges::all_of(parents,
                             [&](auto parent) { return before_barrier_.contains(parent); })) {
      continue;
    }
    for (cudaGraphNode_t last : barrier_) {
      if (std::ranges::find(parents, last) == parents.end())
        missing_edges_.emplace_back(last, node);
    }
  }
}

bool Frontier::try_barrier(cudaStream_t stream) {
  cuda::CaptureState state = cuda::capture_state(stream);
  if (state.graph == nullptr) return false;
  visit(state.frontier);
  if (before_barrier_.size() + since_barrier_.size() != cuda::node_count(state.graph)) return false;
  before_barrier_.merge(since_barrier_);
  barrier_ = std::move(state.frontier);
  return true;
}

void Frontier::exempt(cudaStream_t stream, const std::function<void()>& work) {
  const cuda::CaptureState state = cuda::capture_state(stream);
  if (state.graph == nullptr) return work();
  visit(state.frontier);  // No later visit goes through an exempt node.
  const auto known = static_cast<std::ptrdiff_t>(cuda::node_count(state.graph));
  work();
  const cuda::Nodes nodes = cuda::nodes_of(state.graph);
  before_barrier_.insert(nodes.begin() + known, nodes.end());
}

void Frontier::close(cudaStream_t stream) {
  if (!barrier_.empty()) visit(cuda::capture_state(stream).frontier);
}

void Frontier::enforce_barriers(cudaGraph_t graph) const {
  for (const auto& [from, to] : missing_edges_) cuda::add_edge(graph, from, to);
}

}  // namespace stepgraph::detail

#pragma once

#include <functional>
#include <unordered_set>
#include <utility>
#include <vector>

#include "cuda/graph.hpp"

namespace stepgraph::detail {

/// Finds the points of a capture at which freed memory may be reused, though the user forks
/// streams that the library does not know. See Note [Foreign forks]. Each node is visited once.
class Frontier {
 public:
  /// If every node so far comes before the stream's next one, makes this point a barrier, which
  /// every later node will come after, and returns true.
  bool try_barrier(cudaStream_t stream);

  /// Leaves the nodes that `work` adds to the capture on `stream` out of every barrier. They must
  /// use no memory that is freed before they have ended.
  void exempt(cudaStream_t stream, const std::function<void()>& work);

  /// Called at the end of the body, while the capture is open.
  void close(cudaStream_t stream);
  /// A foreign fork that has no node yet is invisible, so it can span a barrier. This makes its
  /// first nodes wait for that barrier.
  void enforce_barriers(cudaGraph_t graph) const;

 private:
  void visit(const cuda::Nodes& frontier);

  std::unordered_set<cudaGraphNode_t> before_barrier_;
  std::unordered_set<cudaGraphNode_t> since_barrier_;
  cuda::Nodes barrier_;
  std::vector<std::pair<cudaGraphNode_t, cudaGraphNode_t>> missing_edges_;
};

}  // namespace stepgraph::detail

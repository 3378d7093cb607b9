// Graph calls whose signatures differ between CUDA 12 and 13, and an owner for an open capture.
#pragma once

#include <vector>

#include "cuda/handles.hpp"

namespace stepgraph::cuda {

using Nodes = std::vector<cudaGraphNode_t>;

/// CUDA walks the whole graph for this, so it must not be asked at every node.
std::size_t node_count(cudaGraph_t graph);
Nodes nodes_of(cudaGraph_t graph);
/// `cudaGraphNodeTypeEmpty` for those of the driver's types that the runtime has no name for.
cudaGraphNodeType type_of(cudaGraphNode_t node);

// Edges are read by node, and changed singly. On driver 580, cudaGraphGetEdges takes quadratic
// time, and every edge that is added in a batch gets the data of the first.
struct Dependencies {
  Nodes nodes;
  std::vector<cudaGraphEdgeData> data;  ///< Of the edge from each.
};
Dependencies dependencies_of(cudaGraphNode_t node);
Nodes dependents_of(cudaGraphNode_t node);
void add_edge(cudaGraph_t graph, cudaGraphNode_t from, cudaGraphNode_t to,
              const cudaGraphEdgeData& data = {});
void remove_edge(cudaGraph_t graph, cudaGraphNode_t from, cudaGraphNode_t to,
                 const cudaGraphEdgeData& data);

struct CaptureState {
  cudaGraph_t graph = nullptr;  ///< Null unless the capture is open and unbroken.
  Nodes frontier;               ///< What the stream's next node will depend on.
};
CaptureState capture_state(cudaStream_t stream);
bool is_capturing(cudaStream_t stream);

/// A conditional node, and the graphs of its arms, which it owns.
struct Conditional {
  cudaGraphNode_t node;
  std::vector<cudaGraph_t> arms;
};
/// Appends one to the capture on `stream`.
Conditional add_conditional(cudaStream_t stream, cudaGraphConditionalHandle condition,
                            cudaGraphConditionalNodeType type, unsigned arms);

/// A thread-local capture. Unless `finish` is called, the destructor ends and discards it.
class Capture {
 public:
  /// With an `arm`, the capture fills that graph, and makes none of its own.
  explicit Capture(cudaStream_t stream, cudaGraph_t arm = nullptr);
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture();

  Graph finish();

 private:
  cudaError_t end(cudaGraph_t& made) noexcept;

  cudaStream_t stream_;
  cudaGraph_t arm_;
  bool open_ = true;
};

/// Instantiates the graph, and uploads it so that the first launch is as quick as the rest.
GraphExec instantiate(cudaGraph_t graph, cudaStream_t stream);
/// Gives `executable` the arguments of `graph`. Returns false if their shapes differ.
bool try_update(cudaGraphExec_t executable, cudaGraph_t graph);

}  // namespace stepgraph::cuda

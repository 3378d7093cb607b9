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

/// Makes `node`, which is in the graph that `stream` is capturing, the stream's next one.
void continue_after(cudaStream_t stream, cudaGraphNode_t node);

/// A conditional node, and the graphs of its arms, which it owns.
struct Conditional {
  cudaGraphNode_t node;
  cudaGraphConditionalHandle condition;
  std::vector<cudaGraph_t> arms;
};

// These add a node that has no edges.
Conditional add_conditional(cudaGraph_t graph, cudaGraphConditionalNodeType type, unsigned arms);
cudaGraphNode_t add_empty(cudaGraph_t graph);
/// Throws CudaError for a node of a kind that an arm cannot hold.
cudaGraphNode_t copy_to_arm(cudaGraphNode_t node, cudaGraph_t arm);

/// A thread-local capture. Unless `finish` is called, the destructor ends and discards it.
class Capture {
 public:
  explicit Capture(cudaStream_t stream);
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture();

  Graph finish();

 private:
  cudaStream_t stream_;
  bool open_ = true;
};

/// Instantiates the graph, and uploads it so that the first launch is as quick as the rest.
GraphExec instantiate(cudaGraph_t graph, cudaStream_t stream);
/// Gives `executable` the arguments of `graph`. Returns false if their shapes differ.
bool try_update(cudaGraphExec_t executable, cudaGraph_t graph);

}  // namespace stepgraph::cuda

#include "cuda/graph.hpp"

#include <utility>

#include "cuda/driver.hpp"
#include "stepgraph/error.hpp"

#if CUDART_VERSION < 13000
#define cudaGraphNodeGetDependencies cudaGraphNodeGetDependencies_v2
#define cudaGraphNodeGetDependentNodes cudaGraphNodeGetDependentNodes_v2
#define cudaGraphAddDependencies cudaGraphAddDependencies_v2
#define cudaGraphRemoveDependencies cudaGraphRemoveDependencies_v2
#define cudaGraphAddNode cudaGraphAddNode_v2
#undef cudaStreamUpdateCaptureDependencies
#define cudaStreamUpdateCaptureDependencies cudaStreamUpdateCaptureDependencies_v2
#undef cudaStreamGetCaptureInfo
#define cudaStreamGetCaptureInfo cudaStreamGetCaptureInfo_v3
#endif

namespace stepgraph::cuda {
namespace {

// Always asks for the edges' data, since CUDA refuses to omit data that an edge has.
template <class List>
Dependencies neighbors_of(cudaGraphNode_t node, List list) {
  std::size_t count = 0;
  check(list(node, nullptr, nullptr, &count), "count a node's edges");
  Dependencies found{Nodes(count), std::vector<cudaGraphEdgeData>(count)};
  if (count == 0) return found;
  check(list(node, found.nodes.data(), found.data.data(), &count), "list a node's edges");
  return found;
}

}  // namespace

std::size_t node_count(cudaGraph_t graph) {
  std::size_t count = 0;
  check(cudaGraphGetNodes(graph, nullptr, &count), "count a graph's nodes");
  return count;
}

Nodes nodes_of(cudaGraph_t graph) {
  std::size_t count = node_count(graph);
  Nodes nodes(count);
  if (count > 0) check(cudaGraphGetNodes(graph, nodes.data(), &count), "list a graph's nodes");
  return nodes;
}

cudaGraphNodeType type_of(cudaGraphNode_t node) {
  cudaGraphNodeType type{};
  const cudaError_t status = cudaGraphNodeGetType(node, &type);
  ignore(status);
  return status == cudaSuccess ? type : cudaGraphNodeTypeEmpty;
}

Dependencies dependencies_of(cudaGraphNode_t node) {
  return neighbors_of(node, cudaGraphNodeGetDependencies);
}

Nodes dependents_of(cudaGraphNode_t node) {
  return neighbors_of(node, cudaGraphNodeGetDependentNodes).nodes;
}

void add_edge(cudaGraph_t graph, cudaGraphNode_t from, cudaGraphNode_t to,
              const cudaGraphEdgeData& data) {
  check(cudaGraphAddDependencies(graph, &from, &to, &data, 1), "add an edge to a graph");
}

void remove_edge(cudaGraph_t graph, cudaGraphNode_t from, cudaGraphNode_t to,
                 const cudaGraphEdgeData& data) {
  check(cudaGraphRemoveDependencies(graph, &from, &to, &data, 1), "remove an edge from a graph");
}

CaptureState capture_state(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  const cudaGraphNode_t* frontier = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  std::size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph, &frontier, &edges, &count),
        "ask about a capture");
  if (status != cudaStreamCaptureStatusActive) return {};
  return {graph, Nodes(frontier, frontier + count)};
}

bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  check(cudaStreamIsCapturing(stream, &status), "use the stream");
  return status != cudaStreamCaptureStatusNone;
}

void continue_after(cudaStream_t stream, cudaGraphNode_t node) {
  const CaptureState state = capture_state(stream);
  for (cudaGraphNode_t last : state.frontier) add_edge(state.graph, last, node);
  check(cudaStreamUpdateCaptureDependencies(stream, &node, nullptr, 1,
                                            cudaStreamSetCaptureDependencies),
        "add a node to the capture");
}

Conditional add_conditional(cudaGraph_t graph, cudaGraphConditionalNodeType type, unsigned arms) {
  constexpr const char* adding = "add a branch to the graph";
  if (arms > 1) require_driver(12080, "a branch with two arms");
  cudaGraphNodeParams parameters{};
  parameters.type = cudaGraphNodeTypeConditional;
  check(cudaGraphConditionalHandleCreate(&parameters.conditional.handle, graph, 0, 0), adding);
  parameters.conditional.type = type;
  parameters.conditional.size = arms;
  cudaGraphNode_t node = nullptr;
  check(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &parameters), adding);
  const cudaGraph_t* graphs = parameters.conditional.phGraph_out;
  return {node, parameters.conditional.handle, {graphs, graphs + arms}};
}

cudaGraphNode_t add_empty(cudaGraph_t graph) {
  cudaGraphNode_t node = nullptr;
  check(cudaGraphAddEmptyNode(&node, graph, nullptr, 0), "add a node to the graph");
  return node;
}

cudaGraphNode_t copy_to_arm(cudaGraphNode_t node, cudaGraph_t arm) {
  constexpr const char* copying = "add an arm's work to its branch";
  cudaGraphNode_t copy = nullptr;
  cudaGraphNodeType type{};
  check(cudaGraphNodeGetType(node, &type), copying);
  if (type == cudaGraphNodeTypeKernel) {
    CUDA_KERNEL_NODE_PARAMS launch{};
    check(driver().kernel_node(node, &launch), copying);
    check(driver().add_kernel_node(&copy, arm, nullptr, 0, &launch), copying);
    check(driver().copy_kernel_attributes(copy, node), copying);
  } else if (type == cudaGraphNodeTypeMemcpy) {
    cudaMemcpy3DParms transfer{};
    check(cudaGraphMemcpyNodeGetParams(node, &transfer), copying);
    check(cudaGraphAddMemcpyNode(&copy, arm, nullptr, 0, &transfer), copying);
  } else if (type == cudaGraphNodeTypeMemset) {
    cudaMemsetParams fill{};
    check(cudaGraphMemsetNodeGetParams(node, &fill), copying);
    check(cudaGraphAddMemsetNode(&copy, arm, nullptr, 0, &fill), copying);
  } else if (type == cudaGraphNodeTypeGraph) {
    cudaGraph_t child = nullptr;
    check(cudaGraphChildGraphNodeGetGraph(node, &child), copying);
    check(cudaGraphAddChildGraphNode(&copy, arm, nullptr, 0, child), copying);
  } else if (type == cudaGraphNodeTypeEmpty) {
    copy = add_empty(arm);
  } else {
    throw CudaError{
        "a branch's arm can hold only kernels, copies, memsets and the Frame's own branches, and "
        "no host function, allocation or external event",
        cudaErrorNotSupported};
  }
  return copy;
}

Capture::Capture(cudaStream_t stream) : stream_{stream} {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a capture");
}

Capture::~Capture() {
  if (!open_) return;
  cudaGraph_t graph = nullptr;
  if (cudaStreamEndCapture(stream_, &graph) == cudaSuccess) ignore(cudaGraphDestroy(graph));
  static_cast<void>(cudaGetLastError());  // What broke the capture must not fail the next call.
}

Graph Capture::finish() {
  open_ = false;
  cudaGraph_t graph = nullptr;
  check(cudaStreamEndCapture(stream_, &graph), "end the capture");
  return {graph, {current_device()}};
}

GraphExec instantiate(cudaGraph_t graph, cudaStream_t stream) {
  cudaGraphExec_t handle = nullptr;
  check(cudaGraphInstantiate(&handle, graph, 0), "instantiate the graph");
  GraphExec executable{handle, {current_device()}};
  check(cudaGraphUpload(handle, stream), "upload the graph");
  return executable;
}

bool try_update(cudaGraphExec_t executable, cudaGraph_t graph) {
  cudaGraphExecUpdateResultInfo result{};
  const cudaError_t status = cudaGraphExecUpdate(executable, graph, &result);
  ignore(status);  // A lasting fault comes up again when the graph is instantiated.
  return status == cudaSuccess;
}

}  // namespace stepgraph::cuda

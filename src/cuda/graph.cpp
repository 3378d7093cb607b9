#include "cuda/graph.hpp"

#if CUDART_VERSION < 13000
#define cudaGraphNodeGetDependencies cudaGraphNodeGetDependencies_v2
#define cudaGraphAddDependencies cudaGraphAddDependencies_v2
#define cudaGraphAddNode cudaGraphAddNode_v2
#undef cudaStreamUpdateCaptureDependencies
#define cudaStreamUpdateCaptureDependencies cudaStreamUpdateCaptureDependencies_v2
#undef cudaStreamGetCaptureInfo
#define cudaStreamGetCaptureInfo cudaStreamGetCaptureInfo_v3
#endif

namespace stepgraph::cuda {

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

Nodes dependencies_of(cudaGraphNode_t node) {
  std::size_t count = 0;
  check(cudaGraphNodeGetDependencies(node, nullptr, nullptr, &count), "count a node's edges");
  Nodes nodes(count);
  if (count == 0) return nodes;
  std::vector<cudaGraphEdgeData> edges(count);  // CUDA refuses to omit data that an edge has.
  check(cudaGraphNodeGetDependencies(node, nodes.data(), edges.data(), &count),
        "list a node's edges");
  return nodes;
}

void add_edge(cudaGraph_t graph, cudaGraphNode_t from, cudaGraphNode_t to) {
  check(cudaGraphAddDependencies(graph, &from, &to, nullptr, 1), "add an edge to a graph");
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

Conditional add_conditional(cudaStream_t stream, cudaGraphConditionalHandle condition,
                            cudaGraphConditionalNodeType type, unsigned arms) {
  const CaptureState state = capture_state(stream);
  cudaGraphNodeParams parameters{};
  parameters.type = cudaGraphNodeTypeConditional;
  parameters.conditional.handle = condition;
  parameters.conditional.type = type;
  parameters.conditional.size = arms;
  cudaGraphNode_t node = nullptr;
  check(cudaGraphAddNode(&node, state.graph, state.frontier.data(), nullptr, state.frontier.size(),
                         &parameters),
        "add a branch to the graph");
  check(cudaStreamUpdateCaptureDependencies(stream, &node, nullptr, 1,
                                            cudaStreamSetCaptureDependencies),
        "add a branch to the graph");
  const cudaGraph_t* graphs = parameters.conditional.phGraph_out;
  return {node, {graphs, graphs + arms}};
}

Capture::Capture(cudaStream_t stream, cudaGraph_t into)
    : stream_{stream}, makes_graph_{into == nullptr} {
  constexpr auto mode = cudaStreamCaptureModeThreadLocal;
  check(makes_graph_ ? cudaStreamBeginCapture(stream, mode)
                     : cudaStreamBeginCaptureToGraph(stream, into, nullptr, nullptr, 0, mode),
        "begin a capture");
}

Capture::~Capture() {
  if (!open_) return;
  cudaGraph_t graph = nullptr;
  if (cudaStreamEndCapture(stream_, &graph) == cudaSuccess && makes_graph_) {
    ignore(cudaGraphDestroy(graph));
  }
  static_cast<void>(cudaGetLastError());  // What broke the capture must not fail the next call.
}

Graph Capture::finish() {
  open_ = false;
  cudaGraph_t graph = nullptr;
  check(cudaStreamEndCapture(stream_, &graph), "end the capture");
  return {makes_graph_ ? graph : nullptr, {current_device()}};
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

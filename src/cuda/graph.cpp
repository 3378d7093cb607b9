#include "cuda/graph.hpp"

#include <array>
#include <utility>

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

// Note [Lost arms]
// When the capture of a branch's arm fails, driver 580 destroys the arm's graph, though the
// conditional node still owns it. Destroying the graph around it then crashes, and CUDA does so
// itself if that capture has failed too. A new graph often gets the freed handle, and
// so gives the node something to destroy. Failing that, the outer graph is left to leak.
thread_local bool has_lost_arm = false;

void replace_lost_arm(cudaGraph_t lost) noexcept {
  std::array<cudaGraph_t, 1024> others{};
  bool replaced = false;
  for (cudaGraph_t& made : others) {
    if (cudaGraphCreate(&made, 0) != cudaSuccess) break;
    replaced = made == lost;
    if (!replaced) continue;
    made = nullptr;
    break;
  }
  for (cudaGraph_t other : others) {
    if (other != nullptr) ignore(cudaGraphDestroy(other));
  }
  has_lost_arm |= !replaced;
}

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

Capture::Capture(cudaStream_t stream, cudaGraph_t arm) : stream_{stream}, arm_{arm} {
  constexpr auto mode = cudaStreamCaptureModeThreadLocal;
  check(arm == nullptr ? cudaStreamBeginCapture(stream, mode)
                       : cudaStreamBeginCaptureToGraph(stream, arm, nullptr, nullptr, 0, mode),
        "begin a capture");
}

Capture::~Capture() {
  if (!open_) return;
  cudaGraph_t graph = nullptr;
  if (end(graph) == cudaSuccess && graph != nullptr) ignore(cudaGraphDestroy(graph));
  static_cast<void>(cudaGetLastError());  // What broke the capture must not fail the next call.
}

cudaError_t Capture::end(cudaGraph_t& made) noexcept {
  open_ = false;
  const cudaError_t status = cudaStreamEndCapture(stream_, &made);
  if (arm_ != nullptr && status != cudaSuccess) replace_lost_arm(arm_);
  if (arm_ != nullptr || std::exchange(has_lost_arm, false)) made = nullptr;
  return status;
}

Graph Capture::finish() {
  cudaGraph_t graph = nullptr;
  check(end(graph), "end the capture");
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

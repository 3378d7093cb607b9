#include "step/capture/shortcuts.hpp"

#include <algorithm>
#include <optional>

#include "cuda/at_exit.hpp"
#include "cuda/edge_changes.hpp"
#include "stepgraph/error.hpp"

// Note [Shortcuts]
// A round trip over the bus takes longer than a small kernel, and so does a fence for the host. So
// a graph for replay differs from its capture in ways that change no result:
// - A node beside the body fetches the next iteration's ticket into device memory, if the host is
//   that far ahead. It follows the first kernel, because a second root slows every launch.
// - The last kernel starts as soon as the body's last one has, and waits for it on the device.
// - If the body is known to write no host memory, the last kernel leaves out its fence.
// The first two exist only in the executable, so that checks, hooks and profiles see the capture.

namespace stepgraph::detail {
namespace {

using Edge = cuda::EdgeChanges::Edge;

constexpr cudaGraphEdgeData after_start{.from_port = cudaGraphKernelNodePortLaunchCompletion,
                                        .to_port = 0,
                                        .type = cudaGraphDependencyTypeProgrammatic,
                                        .reserved = {}};

/// Nothing, unless that edge can be an early one.
std::optional<Edge> edge_into_end(const Segment& segment) {
  const auto [parents, data] = cuda::dependencies_of(segment.last);
  if (parents.size() != 1 || cuda::type_of(parents[0]) != cudaGraphNodeTypeKernel ||
      !can_end_start_early()) {
    return std::nullopt;
  }
  return Edge{segment.graph.get(), parents[0], segment.last, data[0]};
}

/// Null if the driver refuses such an edge from that kernel. Any other error comes up again.
cuda::GraphExec with_early_end(const Edge& edge, cudaStream_t stream) {
  const auto& [graph, from, to, data] = edge;
  cuda::GraphExec executable;
  bool is_added = false;
  cuda::remove_edge(graph, from, to, data);
  try {
    cuda::add_edge(graph, from, to, after_start);
    is_added = true;
    executable = cuda::instantiate(graph, stream);
  } catch (const CudaError&) {  // NOLINT(bugprone-empty-catch): the caller goes on without it.
  }
  if (is_added) cuda::remove_edge(graph, from, to, after_start);
  cuda::add_edge(graph, from, to, data);
  return executable;
}

cuda::GraphExec with_shortcuts(const Segment& segment, Exchange& exchange) {
  cudaGraph_t graph = segment.graph.get();
  cudaStream_t stream = exchange.device().stream();
  cudaGraphNode_t fetch = exchange.add_fetch(graph);
  const cuda::AtExit remove{[fetch] { cuda::ignore(cudaGraphDestroyNode(fetch)); }};
  const std::optional<Edge> last = edge_into_end(segment);
  cuda::add_edge(graph, segment.first, fetch);
  cuda::add_edge(graph, fetch, segment.last);
  cuda::GraphExec executable = last ? with_early_end(*last, stream) : nullptr;
  if (!executable) executable = cuda::instantiate(graph, stream);
  return executable;
}

}  // namespace

Executable instantiate_for_replay(const Recording& recording, Exchange& exchange) {
  if (allocates(recording)) return instantiate(recording, exchange.device().stream());
  Executable executable;
  for (const Segment& segment : recording.segments) {
    executable.push_back(with_shortcuts(segment, exchange));
  }
  return executable;
}

bool writes_only_device_memory(const Recording& recording, const Pool& pool) {
  const auto is_harmless = [&](const plan::Touch& touch) {
    return !touch.writes || pool.owns(touch.begin) ||
           record::memory_at(reinterpret_cast<const void*>(touch.begin)) == trace::Memory::device;
  };
  const plan::Graph& graph = recording.graph().model;
  for (std::size_t node = 0; node < graph.nodes.size(); ++node) {
    const trace::KernelPtr& kernel = graph.nodes[node].kernel;
    if (kernel && is_exchange_kernel(kernel->name)) continue;
    const std::vector<plan::Touch>& touches = graph.touches[node];
    if (std::ranges::none_of(touches, &plan::Touch::writes) ||
        !std::ranges::all_of(touches, is_harmless)) {
      return false;
    }
  }
  return true;
}

bool allocates(const Recording& recording) {
  return std::ranges::any_of(recording.graph().handles, [](const auto& handle) {
    return handle.type == cudaGraphNodeTypeMemAlloc || handle.type == cudaGraphNodeTypeMemFree;
  });
}

}  // namespace stepgraph::detail

#include "order/small_copies.hpp"

#include <algorithm>
#include <optional>

#include "copies.hpp"
#include "cuda/graph.hpp"

namespace stepgraph::python {
namespace {

constexpr std::size_t most_bytes = std::size_t{4} << 20U;
constexpr const char* replacing = "replace a copy by a kernel";

std::optional<Copy> as_fill(cudaGraphNode_t node, const trace::Event& work) {
  cudaMemsetParams fill{};
  cuda::check(cudaGraphMemsetNodeGetParams(node, &fill), replacing);
  if (fill.height != 1 || record::memory_at(fill.dst) != trace::Memory::device) return std::nullopt;
  const unsigned bits = 8 * fill.elementSize;
  std::uint64_t pattern = fill.value & ((std::uint64_t{1} << bits) - 1);
  for (unsigned done = bits; done < 64; done *= 2) pattern |= pattern << done;
  return Copy{work.address, pattern, work.bytes, true};
}

std::optional<Copy> as_copy(cudaGraphNode_t node, const trace::Event& work) {
  cudaMemcpy3DParms copy{};
  cuda::check(cudaGraphMemcpyNodeGetParams(node, &copy), replacing);
  const bool is_linear = copy.extent.width == work.bytes && work.address != 0 && work.source != 0;
  const bool stays = work.memory == trace::Memory::device && work.source_memory == work.memory;
  if (!is_linear || !stays) return std::nullopt;
  return Copy{work.address, work.source, work.bytes, false};
}

void replace(record::CapturedGraph::Handle& old, const Copy& copy) {
  cudaGraphNode_t kernel = add_copy_kernel(old.graph, copy);
  for (cudaGraphNode_t parent : cuda::dependencies_of(old.node).nodes) {
    cuda::add_edge(old.graph, parent, kernel);
  }
  for (cudaGraphNode_t child : cuda::dependents_of(old.node)) {
    cuda::add_edge(old.graph, kernel, child);
  }
  cuda::check(cudaGraphDestroyNode(old.node), replacing);
  old.node = kernel;
  old.type = cudaGraphNodeTypeKernel;
}

}  // namespace

void turn_small_copies_into_kernels(record::CapturedGraph& graph) {
  for (std::size_t node = 0; node < graph.handles.size(); ++node) {
    const trace::Event& work = graph.model.nodes[node];
    record::CapturedGraph::Handle& handle = graph.handles[node];
    if (graph.model.touches[node].empty() || work.bytes == 0 || work.bytes > most_bytes) continue;
    std::optional<Copy> copy;
    if (handle.type == cudaGraphNodeTypeMemset) copy = as_fill(handle.node, work);
    if (handle.type == cudaGraphNodeTypeMemcpy) copy = as_copy(handle.node, work);
    if (copy) replace(handle, *copy);
  }
}

}  // namespace stepgraph::python

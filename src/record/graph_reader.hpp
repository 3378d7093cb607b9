// Fills a trace's operations from a captured graph, with no help from CUPTI.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "trace/event.hpp"

namespace stepgraph::record {

/// Nodes `first` up to `last`, in the order of capture, for which the rules in `allowed` are
/// waived.
struct Waiver {
  std::size_t first;
  std::size_t last;
  std::uint32_t allowed;
};

struct GraphRecord {
  /// One for each node, in the order of capture, and a child graph's after its own node. A node
  /// that does no work has a kind that is no operation.
  std::vector<trace::Event> nodes;
  /// The sorted indices of each node's dependencies.
  std::vector<std::vector<std::size_t>> parents;
};

/// Memory that a graph allocates for itself lies elsewhere in each capture, so addresses in it are
/// replaced by ones from here up, which depend only on the order of allocation.
inline constexpr std::uint64_t graph_memory_base = std::uint64_t{1} << 56U;

class GraphReader {
 public:
  /// The graph's device must be current.
  GraphRecord read(cudaGraph_t graph, std::span<const Waiver> waivers = {});

 private:
  void append(cudaGraph_t graph, std::span<const Waiver> waivers, GraphRecord& record);
  trace::Event read_node(cudaGraphNode_t node, cudaGraphNodeType type);
  trace::Event read_kernel(cudaGraphNode_t node);
  const trace::KernelPtr& describe(const CUDA_KERNEL_NODE_PARAMS& launch);

  std::unordered_map<const void*, trace::KernelPtr> kernels_;
};

/// Calls `visit(word, offset)` for whatever may be an address: each aligned word of a kernel's
/// arguments, and the ends of a copy or a memset, which have no offset.
inline constexpr std::uint32_t no_offset = ~0U;
template <class Node, class Visit>
void each_word(Node& node, const Visit& visit) {
  if (node.kind == trace::Kind::copy) visit(node.source, no_offset);
  if (node.kind == trace::Kind::copy || node.kind == trace::Kind::memset) {
    visit(node.address, no_offset);
  }
  for (std::uint32_t offset = 0; offset + 8 <= node.arguments.size(); offset += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, &node.arguments[offset], sizeof word);
    visit(word, offset);
    if constexpr (!std::is_const_v<Node>) std::memcpy(&node.arguments[offset], &word, sizeof word);
  }
}

}  // namespace stepgraph::record

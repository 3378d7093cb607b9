// Fills a trace's operations from a captured graph, with no help from CUPTI.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <map>
#include <span>
#include <string>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "trace/event.hpp"

namespace stepgraph::record {

/// The point in a capture at which its graph has this many nodes.
struct Position {
  cudaGraph_t graph = nullptr;
  std::size_t nodes = 0;
};

/// What a capture knew, and its graphs do not show.
struct Annotations {
  struct Span {
    std::size_t first;
    std::size_t last;
  };
  /// Nodes whose arguments differ in every capture, and the one operation that they carry out.
  struct StandIn {
    Span nodes;
    trace::Event meaning;
  };
  struct OfGraph {
    /// The rules that are waived from a node on.
    std::map<std::size_t, std::uint32_t> waived;
    std::map<std::size_t, StandIn> stand_ins;     ///< By first node.
    std::map<std::size_t, std::string> sections;  ///< By first node, for a profile.
    std::vector<Span> beside_branches;  ///< Added to this graph while an arm was being captured.
  };

  std::unordered_map<cudaGraph_t, OfGraph> graphs;
  std::unordered_map<cudaGraphNode_t, std::vector<cudaGraph_t>> arms;
};

/// An operation for a StandIn: a kernel with this mangled name, and 8-byte arguments.
trace::Event describe_call(const char* signature, std::initializer_list<std::uint64_t> arguments);

struct GraphRecord {
  /// One for each node, in the order of capture, and a child graph's or an arm's after its own
  /// node. A node that does no work has a kind that is no operation.
  std::vector<trace::Event> nodes;
  /// The sorted indices of each node's dependencies.
  std::vector<std::vector<std::size_t>> parents;
  /// The nodes that were meant for a branch's arm, and lie outside it.
  std::vector<std::size_t> beside_branches;
};

/// Memory that a graph allocates for itself lies elsewhere in each capture, so addresses in it are
/// replaced by ones from here up, which depend only on the order of allocation.
inline constexpr std::uint64_t graph_memory_base = std::uint64_t{1} << 56U;

class GraphReader {
 public:
  /// Adds a graph's nodes to `record`. Its device must be current.
  void read(cudaGraph_t graph, const Annotations& annotations, GraphRecord& record);
  /// A node that does no work has a kind that is no operation.
  trace::Event read_node(cudaGraphNode_t node, cudaGraphNodeType type);

 private:
  void append(cudaGraph_t graph, const Annotations& annotations, GraphRecord& record);
  void append_node(cudaGraphNode_t node, const Annotations& annotations, GraphRecord& record);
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

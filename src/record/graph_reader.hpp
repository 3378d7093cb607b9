// Reads a capture into a plan::Graph, with no help from CUPTI.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <span>
#include <type_traits>
#include <vector>

#include "memory/frame/capture_log.hpp"
#include "plan/graph.hpp"

namespace stepgraph::record {

/// An operation that stands in for nodes: a kernel with this mangled name, and 8-byte arguments.
trace::Event describe_call(const char* signature, std::initializer_list<std::uint64_t> arguments);

/// A model, and for each of its nodes what is needed to change it in CUDA.
struct CapturedGraph {
  struct Handle {
    cudaGraph_t graph = nullptr;  ///< Both are null for a Break.
    cudaGraphNode_t node = nullptr;
    std::vector<cudaGraphEdgeData> edges;  ///< For each of its parents as captured.
    cudaGraphNodeType type = cudaGraphNodeTypeEmpty;
  };

  plan::Graph model;
  std::vector<Handle> handles;
};

/// One of a capture's graphs, and the Break after it, if any.
struct SegmentToRead {
  cudaGraph_t graph;
  std::optional<trace::Event> then;
};

/// The graphs' device must be current. They may come from anyone's capture, with empty `notes`.
CapturedGraph read_capture(std::span<const SegmentToRead> segments,
                           const detail::CaptureNotes& notes);

/// What kind of memory `address` is in. Null stands for a CUDA array.
trace::Memory memory_at(const void* address);

/// Memory that a graph allocates for itself lies elsewhere in each capture, so addresses in it are
/// replaced by ones from here up, which depend only on the order of allocation.
inline constexpr std::uint64_t graph_memory_base = std::uint64_t{1} << 56U;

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

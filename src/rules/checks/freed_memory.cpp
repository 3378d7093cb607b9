#include <fmt/format.h>

#include <unordered_set>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {
namespace {

/// The same code has made a buffer of the same size in the same place, and so in the same role.
bool takes_over(const Region& now, const Region& then) {
  return now.born == then.born || (now.address == then.address && now.bytes == then.bytes &&
                                   now.maker == then.maker && now.maker != 0);
}

/// What has become of the memory, or nothing if the graph may still use it.
std::string_view fate_of(const Graph& graph, const Call& call, const Pointer& pointer,
                         const CudaState& cuda_state) {
  // Stream-ordered memory from a capture belongs to a graph, and is there again at its launch.
  if (pointer.allocation.stream_ordered && pointer.allocation.born_in_capture) return {};
  const Region* holder = cuda_state.allocation_at(pointer.address);
  if (!still_exists(pointer, cuda_state) && !(holder && pointer.block)) {
    return pointer.allocation.mapped ? "unmapped" : "freed";
  }
  // Blocks that are taken during a capture come from a pool that is set aside for graphs.
  if (!pointer.block || graph.work->is_self_checking || may_be_stale(call, pointer)) return {};
  if (pointer.block->born_in_capture) return still_exists(pointer, cuda_state) ? "" : "freed";
  const Region* now = cuda_state.block_at(pointer.address);
  if (now && !now->born_in_capture)
    return takes_over(*now, *pointer.block) ? "" : "freed and given to another tensor";
  return holder->holds_graph_blocks ? "" : "freed";
}

}  // namespace

bool still_exists(const Pointer& pointer, const CudaState& cuda_state) {
  const Region* now = cuda_state.allocation_at(pointer.address);
  return now && (pointer.allocation.mapped || takes_over(*now, pointer.allocation));
}

void check_freed_memory(const Graph& graph, const CudaState& cuda_state, Findings& findings) {
  std::unordered_set<std::uint64_t> reported;
  for (const Node& node : graph.work->nodes) {
    for (const Pointer& pointer : node.pointers) {
      if (!node.runs ||
          (node.kind == trace::Kind::copy && pointer.allocation.memory == trace::Memory::pinned))
        continue;
      const std::string_view fate = fate_of(graph, node, pointer, cuda_state);
      if (fate.empty()) continue;
      const bool sure = pointer.block || !may_be_stale(node, pointer);
      if (sure && !reported.insert(pointer.buffer().born).second) continue;
      findings.add(
          node, {Rule::freed_memory, error_if(sure && !graph.patched),
                 fmt::format("a graph is replayed after memory that {} uses was {}", describe(node),
                             fate),
                 "the replay reads or writes whatever is there now, or faults",
                 help_for(node, "keep the memory for as long as the graph, or capture again",
                          "keep the tensor for as long as the graph, and update it with "
                          "tensor.copy_(new); or capture again")});
    }
  }
}

}  // namespace stepgraph::rules

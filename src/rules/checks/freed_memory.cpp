#include <fmt/format.h>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {

void check_freed_memory(const Graph& graph, const CudaState& cuda_state, Findings& findings) {
  for (const Call& call : graph.operations()) {
    for (const Pointer& pointer : call.pointers) {
      const Region& allocation = pointer.allocation;
      if (call.kind == trace::Kind::copy && allocation.memory == trace::Memory::pinned) continue;
      const auto report = [&](bool sure, std::string_view fate) {
        findings.add(call, {Rule::freed_memory, error_if(sure && !graph.patched),
                            fmt::format("a graph is replayed after memory that {} uses was {}",
                                        describe(call), fate),
                            "the replay reads or writes whatever is there now, or faults",
                            "keep the memory for as long as the graph, or capture again"});
      };
      if (!still_exists(pointer, cuda_state)) {
        report(pointer.block || !may_be_stale(call, pointer),
               allocation.mapped ? "unmapped" : "freed");
        continue;
      }
      // Blocks that are taken during a capture come from a pool that is set aside for graphs.
      if (!pointer.block || pointer.block->born_in_capture) continue;
      const Region* now = cuda_state.block_at(pointer.address);
      if ((now && now->born == pointer.block->born) || may_be_stale(call, pointer)) continue;
      const bool taken = now && !now->born_in_capture;
      report(taken, taken ? "freed and given to another tensor" : "returned to its pool");
    }
  }
}

}  // namespace stepgraph::rules

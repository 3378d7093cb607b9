#include <fmt/format.h>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {

void check_unloaded_module(const Graph& graph, const CudaState& cuda_state, Findings& findings) {
  for (const Node& node : graph.work->nodes) {
    if (!node.runs || !node.kernel || node.kernel->module == 0 ||
        !cuda_state.is_gone(node.kernel->module, node.number))
      continue;
    findings.add(node, {Rule::teardown_order, error_if(!graph.patched),
                        fmt::format("a graph is replayed after the module of {} was unloaded",
                                    describe(node)),
                        "the replay runs whatever code is there now, or crashes the process",
                        "keep the module for as long as the graph, or capture again"});
  }
}

void report_hanging_communicator(const trace::Event& destruction, Findings& findings) {
  findings.add(
      destruction,
      {Rule::teardown_order, Level::error,
       fmt::format("{} never returns while a graph with its collectives is alive",
                   destruction.text),
       "NCCL waits for every graph that has captured the communicator",
       help_for(destruction, "destroy the graphs first",
                "delete the graphs, or call their reset(), before destroy_process_group()")});
}

}  // namespace stepgraph::rules

#include <fmt/format.h>

#include <ranges>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {

namespace {

using trace::Kind;
using trace::Memory;

bool is_pageable_copy(const Call& call) {
  return call.kind == Kind::copy && call.bytes != 0 &&
         (call.source_memory == Memory::pageable || call.memory == Memory::pageable);
}

void report(const Call& call, std::string_view when, Findings& findings) {
  const bool reads = call.source_memory == Memory::pageable;
  findings.add(
      call,
      {Rule::pageable_copy, Level::error,
       fmt::format("the step copies {} bytes {} pageable host memory{}", call.bytes,
                   reads ? "from" : "to", when),
       fmt::format("a graph keeps only the address, and every replay {} whatever is there by then",
                   reads ? "reads" : "overwrites"),
       reads ? help_for(call,
                        "upload before the step into a buffer that stays put, for example a "
                        "stepgraph::Input",
                        "make the tensor once, outside the step, and refresh it with "
                        "static.copy_(new) or fill_(number)")
             : help_for(call,
                        "copy to pinned memory that outlives the graph, for example through a "
                        "stepgraph::Output",
                        "keep the result on the device, and read it after the step")});
}

}  // namespace

void check_pageable_copy(const TracedStep& step, Findings& findings) {
  for (const Call& call : step.calls) {
    if (!is_pageable_copy(call) || !call.own_thread || call.guard_is_certain) continue;
    if (call.relaxed && !call.inside) continue;  // A library's set-up, kept out on purpose.
    // Its launches will show whether the memory lasts.
    if (step.captured() && !step.failed && call.inside && call.has(trace::flag::followed)) continue;
    report(call, "", findings);
  }
}

void check_dead_pageable(const Graph& graph, const CudaState& cuda_state, Findings& findings) {
  for (const Node& node : graph.work->nodes) {
    if (!node.runs || !is_pageable_copy(node)) continue;
    if (cuda_state.is_gone(node.source, node.number) ||
        cuda_state.is_gone(node.address, node.number)) {
      report(node, " that is gone when the graph is launched", findings);
    } else if (node.node != 0 && !node.has(trace::flag::followed)) {
      report(node, "", findings);
    }
  }
}

void check_unawaited_pageable(const Graph& graph, Findings& findings) {
  for (const Node& node : graph.work->nodes | std::views::reverse) {
    if (node.kind == Kind::host_function) return;  // It may be what reads the results before it.
    if (node.runs && is_pageable_copy(node) && node.memory == Memory::pageable &&
        node.has(trace::flag::followed)) {
      report(node, ", and nothing waits for it between replays", findings);
    }
  }
}

}  // namespace stepgraph::rules

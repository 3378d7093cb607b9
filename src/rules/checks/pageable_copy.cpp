#include <fmt/format.h>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {

void check_pageable_copy(const TracedStep& step, Findings& findings) {
  for (const Call& call : step.calls) {
    if (call.kind != trace::Kind::copy || !call.own_thread || call.bytes == 0) continue;
    if (call.relaxed && !call.inside) continue;  // A library's set-up, kept out on purpose.
    const bool reads = call.source_memory == trace::Memory::pageable;
    if (!reads && call.memory != trace::Memory::pageable) continue;
    findings.add(
        call, {Rule::pageable_copy, Level::error,
               fmt::format("the step copies {} bytes {} pageable host memory", call.bytes,
                           reads ? "from" : "to"),
               fmt::format("a graph keeps only the address, and every replay {} whatever is there "
                           "by then",
                           reads ? "reads" : "overwrites"),
               reads ? "upload before the step into a buffer that stays put, for example a "
                       "stepgraph::Input"
                     : "copy to pinned memory that outlives the graph, for example through a "
                       "stepgraph::Output"});
  }
}

}  // namespace stepgraph::rules

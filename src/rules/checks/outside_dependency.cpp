#include "rules/checks/checks.hpp"

namespace stepgraph::rules {

void check_outside_dependency(const TracedStep& step, Findings& findings) {
  for (const Call& call : step.calls) {
    if (call.kind != trace::Kind::event_wait || !call.inside || call.event_inside ||
        call.never_recorded || call.has(trace::flag::external) || !step.is_broken_by(call, false)) {
      continue;
    }
    // A library that looks for a capture's graph, as NCCL does, orders its streams otherwise in
    // one.
    if (call.graph_aware && !was_refused(call)) continue;
    findings.add(call, {Rule::outside_dependency, Level::error,
                        "the step waits for an event that was recorded outside it", step.breakage(),
                        "wait for the event before the step begins, or fork the other stream from "
                        "the step's"});
  }
}

}  // namespace stepgraph::rules

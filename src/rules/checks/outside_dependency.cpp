#include <map>
#include <set>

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

void check_captured_event(const trace::Event& call, const CudaState& cuda_state,
                          Findings& findings) {
  using trace::Kind;
  constexpr std::uint32_t not_ready = 600;
  const bool uses_event = call.kind == Kind::synchronize || call.kind == Kind::query ||
                          call.kind == Kind::event_wait || call.kind == Kind::other;
  if (!uses_event || call.result == 0 || call.result == not_ready) return;
  if (!cuda_state.is_captured_event(call.handle) && !cuda_state.is_captured_event(call.source))
    return;
  findings.add(
      call,
      {Rule::outside_dependency, Level::error,
       describe(call) + " is given an event that was last recorded in a capture",
       "that record became an edge of the graph and no replay repeats it, so CUDA refuses the call",
       help_for(call, "record it with cudaEventRecordExternal, or after the graph's launch",
                "use torch.cuda.Event(external=True), or record it after replay()")});
}

void check_lost_events(const TracedStep& capture, Findings& findings) {
  std::map<std::uint64_t, const Call*> unawaited;
  std::set<std::uint64_t> awaited;
  for (const Call& call : capture.calls) {
    if (call.kind == trace::Kind::event_wait) awaited.insert(call.handle);
    if (call.kind == trace::Kind::event_record && call.inside && !call.has(trace::flag::external) &&
        !call.stack->is_inside_library()) {
      unawaited[call.handle] = &call;
    }
  }
  for (const auto& [event, call] : unawaited) {
    if (awaited.contains(event)) continue;
    findings.add(*call, {Rule::outside_dependency, Level::error,
                         "the step records an event that only code outside it can wait for or time",
                         "a graph does not record it, so after a replay that code fails",
                         "record it with stepgraph::Frame::record, or outside the step"});
  }
}

}  // namespace stepgraph::rules

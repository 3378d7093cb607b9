#include <fmt/format.h>

#include <algorithm>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {
namespace {

using trace::Kind;

bool waits_for_device(const Call& call) {
  return call.kind == Kind::synchronize && call.handle == 0 && call.stream == trace::no_stream;
}

/// Whether a capture in the global mode forbids the call on every thread.
bool is_unsafe(const Call& call) {
  const bool allocates = (call.kind == Kind::allocate || call.kind == Kind::free) &&
                         call.stream == trace::no_stream && !call.has(trace::flag::mapped);
  return waits_for_device(call) || (allocates && !call.relaxed);
}

}  // namespace

void check_other_thread(const TracedStep& step, Findings& findings) {
  const bool explained = std::ranges::any_of(step.calls, [](const Call& call) {
    return was_refused(call) && call.kind != Kind::capture_end;
  });
  for (const Call& call : step.calls) {
    if (call.own_thread) continue;
    const bool broke = was_refused(call) || (step.failed && !explained && waits_for_device(call));
    // A step that names its stream is stepgraph's, whose captures are thread-local.
    const bool could_break =
        !step.captured() &&
        (step.begin.stream == trace::no_stream ? is_unsafe(call) : waits_for_device(call));
    if (!broke && !could_break) continue;
    findings.add(call,
                 {Rule::other_thread, error_if(broke),
                  fmt::format("another thread calls {} during the step", describe(call)),
                  broke ? step.breakage() : "a capture that overlaps with this call would fail",
                  waits_for_device(call)
                      ? "wait for a stream of that thread's own, not for the whole device"
                      : "capture with cudaStreamCaptureModeThreadLocal, or hold that thread back "
                        "during the capture"});
  }
}

}  // namespace stepgraph::rules

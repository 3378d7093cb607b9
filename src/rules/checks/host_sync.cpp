#include <fmt/format.h>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {
namespace {

using trace::Kind;
using trace::Memory;

void report(const Call& call, Level level, std::string message, std::string consequence,
            Findings& findings) {
  if (call.guard_is_certain) {
    if (*call.guard_is_certain) return;
    level = Level::note;
    consequence =
        "its function has just asked whether a capture is open, and probably skips it then";
  }
  findings.add(call, {Rule::host_sync, level, std::move(message), std::move(consequence),
                      help_for(call,
                               "keep the value on the device, or read it after the step, for "
                               "example through a stepgraph::Output",
                               "return the tensor and call .item() after the step; decide with "
                               "torch.where(); upload inputs before the step")});
}

std::string_view target(const Call& call) {
  if (call.handle != 0) return "an event";
  return call.stream != trace::no_stream ? "a stream" : "the device";
}

}  // namespace

void check_host_sync(const TracedStep& step, Findings& findings) {
  for (const Call& call : step.calls) {
    if (!call.own_thread) continue;
    const bool concerns_step = call.inside || call.event_inside;
    if (call.kind == Kind::synchronize) {
      const bool whole_device = call.handle == 0 && call.stream == trace::no_stream;
      if (!step.is_broken_by(call, !concerns_step && !whole_device)) continue;
      report(call, Level::error,
             fmt::format("the step waits for {} ({})", target(call), describe(call)),
             step.breakage(), findings);
    } else if (call.kind == Kind::query) {
      if (!was_refused(call) &&
          (!concerns_step || !step.is_broken_by(call, false) || is_from_allocator(call))) {
        continue;
      }
      report(call, error_if(was_refused(call) || !call.capture_aware),
             fmt::format("the step polls {} ({})", target(call), describe(call)), step.breakage(),
             findings);
    } else if (call.kind == Kind::copy && call.has(trace::flag::blocking) && !call.relaxed &&
               (call.memory != Memory::device || call.source_memory != Memory::device)) {
      report(call, Level::error, fmt::format("the step waits for {}", describe(call)),
             "a blocking copy is not captured, so no replay repeats it", findings);
    } else if (is_awaited_download(step, call)) {
      report(call, Level::error, fmt::format("the step reads {} bytes from the device", call.bytes),
             "the host would wait for work that a capture only records", findings);
    } else if (call.kind == Kind::other && was_refused(call) &&
               call.text.find("Elapsed") != std::string::npos) {
      report(call, Level::error, fmt::format("the step reads a timer ({})", describe(call)),
             step.breakage(), findings);
    }
  }
}

}  // namespace stepgraph::rules

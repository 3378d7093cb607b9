#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {
namespace {

using trace::Kind;

/// Another thread's stream may be none of the step's business, unless they share data.
bool shares_data_with_step(const TracedStep& step, const Call& outsider) {
  std::unordered_set<std::uint64_t> addresses;
  for (const Pointer& pointer : outsider.pointers) addresses.insert(pointer.address);
  return std::ranges::any_of(step.calls, [&](const Call& call) {
    return call.inside && std::ranges::any_of(call.pointers, [&](const Pointer& pointer) {
             return addresses.contains(pointer.address);
           });
  });
}

}  // namespace

void check_escaped_work(const TracedStep& step, Findings& findings) {
  std::unordered_set<std::uint64_t> outsiders_seen;
  for (const Call& call : step.calls) {
    if (!call.is_operation() || call.inside || call.relaxed) continue;
    if (is_completion_callback(step, call)) continue;
    Level level = Level::error;
    if (call.own_thread) {
      if (call.stream == trace::legacy_stream) continue;  // That is legacy-stream.
    } else {
      // Copies are what loaders and loggers do, and launches of graphs are other steps.
      if (call.kind != Kind::kernel && call.kind != Kind::memset) continue;
      if (!outsiders_seen.insert(call.stack->path()).second) continue;
      level = error_if(shares_data_with_step(step, call));
      if (call.in_body && level != Level::error) continue;  // It is another Step's work.
    }
    findings.add(
        call,
        {Rule::escaped_work, level,
         fmt::format("{} runs on a stream that is not forked from the step's{}", describe(call),
                     call.own_thread ? "" : ", by another thread"),
         "it runs once during the capture, and is missing from every replay",
         help_for(call,
                  "use the step's stream, or fork the other one with an event and join it again",
                  "call side.wait_stream(current) before this work, and current.wait_stream(side) "
                  "after it")});
  }
}

void check_empty_graph(const Graph& graph, Findings& findings) {
  if (!graph.work->is_empty) return;
  findings.add(
      graph.work->begin,
      {Rule::escaped_work, Level::error, "the capture that begins here holds no work",
       "replaying it does nothing", "launch the step's work on the stream that is being captured"});
}

}  // namespace stepgraph::rules

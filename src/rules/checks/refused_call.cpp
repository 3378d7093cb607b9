// Calls that CUDA refuses. A program that ignores the error goes on without their work.
#include <fmt/format.h>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {
namespace {

using trace::Kind;

Finding explain(const TracedStep& step, const Call& call) {
  if (call.is_operation()) {
    const std::string_view function = std::string_view{call.text}.substr(0, call.text.find('_'));
    return {Rule::escaped_work, Level::error, fmt::format("{} cannot be captured", function),
            "CUDA refuses the call, and the capture may go on without its work",
            "use one cudaMemcpyAsync or launch for each piece of it"};
  }
  if (call.kind == Kind::context_event) {
    return {Rule::outside_dependency, Level::error,
            fmt::format("the step orders a whole context ({})", describe(call)), step.breakage(),
            "record or wait for the event on a stream"};
  }
  if (call.kind == Kind::graph_destroy || call.kind == Kind::module_unload ||
      call.text.find("Destroy") != std::string::npos) {
    return {Rule::teardown_order, Level::error,
            fmt::format("{} is called during a capture", describe(call)), step.breakage(),
            help_for(call, "destroy it before the capture, or after",
                     "call gc.collect() before the capture, and delete no graph during it")};
  }
  return {Rule::allocation, Level::error,
          fmt::format("CUDA refuses {} with error {}", describe(call), call.result),
          step.breakage(), "make this call before the step"};
}

}  // namespace

void check_refused_calls(const TracedStep& step, Findings& findings) {
  for (const Call& call : step.calls) {
    const bool is_batch =
        call.is_operation() && call.inside && call.text.starts_with("cuMemcpyBatch");
    const bool foreseen =
        !step.captured() && !call.capture_aware && (is_batch || call.kind == Kind::context_event);
    // The other kinds have rules of their own, and a question's error does no harm.
    const bool is_unexplained =
        call.is_operation() || call.kind == Kind::other || call.kind >= Kind::graph_derive;
    if (!call.own_thread || !(foreseen || (was_refused(call) && is_unexplained))) continue;
    if (!findings.has_error_at(call)) findings.add(call, explain(step, call));
  }
}

void check_refused_change(const Graph& graph, Findings& findings) {
  if (!graph.refused_change) return;
  const trace::Event& change = *graph.refused_change;
  findings.add(change, {Rule::changing_work, Level::error,
                        fmt::format("a graph is launched after {} has failed with error {}",
                                    describe(change), change.result),
                        "it still does the work that it had before",
                        "check the result, and instantiate the new graph when it is an error"});
}

void check_refused_launch(const trace::Event& refusal, const Graph* graph, Findings& findings) {
  const std::string message =
      fmt::format("CUDA refuses this launch of a graph, with error {}", refusal.result);
  constexpr std::uint32_t invalid_value = 1;
  if (graph && graph->work->allocates && refusal.result == invalid_value) {
    findings.add(
        refusal,
        {Rule::allocation, Level::error, message,
         "memory that its last launch allocated is still live, so the step does not run",
         "free it in the graph, or instantiate with cudaGraphInstantiateFlagAutoFreeOnLaunch"});
  } else if (refusal.result < 700 ||
             refusal.result >= 800) {  // Those repeat an earlier kernel's fault.
    findings.add(refusal, {Rule::escaped_work, Level::error, message, "the step does not run",
                           "check the results of the calls that made the graph"});
  }
}

}  // namespace stepgraph::rules

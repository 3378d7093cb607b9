#include <fmt/format.h>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {

void check_unjoined_stream(const TracedStep& step, Findings& findings) {
  if (!step.complete || (step.captured() && !step.failed)) return;
  for (const Call& call : step.calls) {
    if (!call.unjoined || call.stream == trace::legacy_stream) continue;
    if (is_awaited_download(step, call)) continue;  // That is host-sync.
    if (is_completion_callback(step, call)) continue;
    findings.add(
        call,
        {Rule::unjoined_stream, Level::error,
         fmt::format("{} runs on a forked stream that is not joined again", describe(call)),
         "a capture cannot end until its stream has waited for all forked work",
         help_for(call, "record an event after this work, and make the step's stream wait for it",
                  "call torch.cuda.current_stream().wait_stream(side) before the step ends")});
  }
}

}  // namespace stepgraph::rules

#include <fmt/format.h>

#include <algorithm>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {

void check_legacy_stream(const TracedStep& step, const CudaState& cuda_state, Findings& findings) {
  // A framework's work goes to its current stream, which a capture replaces.
  const bool stands_for_current_stream =
      step.stream == trace::legacy_stream && step.begin.stream == trace::no_stream &&
      (cuda_state.has_blocks() ||
       std::ranges::any_of(step.calls, [](const Call& call) { return call.stack->has_python(); }));
  if (stands_for_current_stream) return;
  for (const Call& call : step.calls) {
    if (!call.own_thread || call.stream != trace::legacy_stream) continue;
    const bool refused = was_refused(call) && call.kind != trace::Kind::synchronize &&
                         call.kind != trace::Kind::capture_query;
    // The legacy stream would wait for a blocking one, which a capture cannot let it do.
    const bool orders =
        (call.kind == trace::Kind::event_record || call.kind == trace::Kind::event_wait) &&
        !step.captured() && cuda_state.stream_type(step.stream) == trace::StreamType::blocking;
    const bool is_work = call.is_operation() || call.kind == trace::Kind::allocate || orders;
    if (!refused && (!is_work || call.relaxed)) continue;
    findings.add(
        call,
        {Rule::legacy_stream, Level::error,
         fmt::format("{} runs on the legacy default stream", describe(call)),
         refused ? step.breakage()
                 : "that stream cannot be captured: the work is missing from every "
                   "replay, or the capture fails",
         help_for(
             call,
             "pass the step's stream, also to libraries (cublasSetStream, thrust::cuda::par.on)",
             "launch on torch.cuda.current_stream(); in an extension, on "
             "at::cuda::getCurrentCUDAStream()")});
  }
}

}  // namespace stepgraph::rules

#include "step/body_call.hpp"

#include <utility>

#include "record/watch.hpp"
#include "step/validate/scopes.hpp"

namespace stepgraph::detail {
namespace {

/// No std::exception, so that a body's usual handlers let it pass.
struct SkipRest {};

void require_whole_segment(int unfinished_arms) {
  if (unfinished_arms > 0) {
    throw UsageError{"the capture of a branch's arm failed, but the body caught that and went on"};
  }
  // A bad `<<<>>>` leaves a capture intact, and its kernel would be missing without a word.
  cuda::check_last_error("run all of the body's CUDA calls");
}

}  // namespace

Flow BodyCall::run(BodyRun& body) {
  Frame frame{body, *this};
  body.with_log([](CaptureLog& log) { log.set_waived(waived_rules()); });
  try {
    const record::InBody in_body;
    step.body(frame);
  } catch (const SkipRest&) {
    return Flow::skip_rest;
  }
  if (skipped) throw UsageError{"a Break skipped the rest, but the body caught that and went on"};
  require_whole_segment(unfinished_arms);
  return Flow::proceed;
}

void BodyCall::run_break(BodyRun& body, Interruption interruption) {
  if (body.is_in_arm()) throw UsageError{"a Break cannot be inside a branch"};
  if (thread != std::this_thread::get_id()) {
    throw UsageError{"only the thread that runs a step's body can reach its Break"};
  }
  const record::Mute mute;
  require_whole_segment(unfinished_arms);
  skipped = skipped || on_break(std::move(interruption)) == Flow::skip_rest;
  if (skipped) throw SkipRest{};  // NOLINT(bugprone-std-exception-baseclass)
  record::InBody::enter_part(body.enter_next_scope().part());
}

}  // namespace stepgraph::detail

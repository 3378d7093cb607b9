// `if not capturing(): value.item()` is no hazard. Python's source says which lines such an answer
// governs. In native code, only the order of the calls suggests it.
#include <algorithm>
#include <span>

#include "rules/model/position.hpp"
#include "rules/model/traced_step.hpp"

namespace stepgraph::rules {
namespace {

using trace::Kind;

bool waits(const Call& call) {
  return call.kind == Kind::synchronize ||
         (call.kind == Kind::copy && call.has(trace::flag::blocking));
}

void mark_governed(const Call& guard, std::span<Call> after) {
  const Position asked = position_of(guard);
  const std::size_t depth = guard.value;
  for (Call& call : after) {
    if (!waits(call) && call.kind != Kind::copy) continue;
    const Position here = position_of(call);
    const auto [shared, order] = relate(asked, here);
    if (shared < depth || (shared == depth && order == 0)) return;  // It has left that function.
    const std::uint32_t line = here[depth]->line;
    if (line >= guard.handle >> 32 && line <= (guard.handle & 0xffffffff))
      call.guard_is_certain = true;
  }
}

/// The wait must follow in the function that asked, or in its caller, with only its copy between.
void mark_next(const Call& question, std::span<Call> after) {
  if (question.stack->is_inside_library()) return;
  const auto wait = std::ranges::find_if(
      after, [](const Call& call) { return call.kind != Kind::copy || waits(call); });
  if (wait == after.end() || !waits(*wait) || wait->thread != question.thread) return;
  const Position asked = position_of(question);
  const auto [shared, order] = relate(asked, position_of(*wait));
  if (order < 0 || shared + (order > 0 ? 2 : 1) < asked.size()) return;
  for (Call& call : std::span{after.begin(), wait + 1}) call.guard_is_certain = false;
}

}  // namespace

void mark_guarded_reads(TracedStep& step) {
  for (std::size_t i = 0; i < step.calls.size(); ++i) {
    const std::span after = std::span{step.calls}.subspan(i + 1);
    if (step.calls[i].kind == Kind::guard) mark_governed(step.calls[i], after);
    if (step.calls[i].kind == Kind::capture_query) mark_next(step.calls[i], after);
  }
}

}  // namespace stepgraph::rules

#include "step/phase.hpp"

#include <algorithm>
#include <set>

#include "support/catch.hpp"

using namespace stepgraph;
using namespace stepgraph::detail;
using Standing = StepPhase::Standing;

namespace {

StepOptions in_mode(Mode mode) {
  StepOptions options;
  options.mode = mode;
  return options;
}

/// Does what the phase calls for, with nothing going wrong.
Phase advance(VariantPhase& variant, Mode mode, std::int64_t iteration = 0) {
  const Phase phase = variant.next(mode);
  if (phase == Phase::warm_up) variant.count_warm_up();
  if (phase == Phase::first_capture) variant.set_has_graph(true);
  if (phase == Phase::first_capture || phase == Phase::audit) variant.pass_audit(iteration);
  if (phase != Phase::warm_up && phase != Phase::eager) variant.count_replay();
  return phase;
}

VariantPhase replaying() {
  VariantPhase variant{{}};
  for (int i = 0; i < 4; ++i) advance(variant, Mode::replay, i);
  return variant;
}

}  // namespace

TEST_CASE("a variant warms up, captures, and then does what its mode says") {
  const auto [mode, wanted] = GENERATE(table<Mode, std::vector<Phase>>(
      {{Mode::replay, {Phase::warm_up, Phase::warm_up, Phase::first_capture, Phase::replay}},
       {Mode::recapture, {Phase::warm_up, Phase::warm_up, Phase::first_capture, Phase::recapture}},
       {Mode::eager, std::vector(4, Phase::eager)}}));
  StepOptions options;
  options.warm_up = 2;
  VariantPhase variant{options};
  for (const Phase phase : wanted) CHECK(advance(variant, mode) == phase);
}

TEST_CASE("only the last two warm-ups are watched, and never the first") {
  const auto watched = [](int warm_up, bool validates) {
    StepOptions options;
    options.warm_up = warm_up;
    options.validation.enabled = validates;
    std::string marks;
    for (VariantPhase variant{options}; variant.next(Mode::replay) == Phase::warm_up;
         variant.count_warm_up()) {
      marks += variant.watches_warm_up() ? 'w' : '-';
    }
    return marks;
  };
  CHECK(watched(5, true) == "---ww");
  CHECK(watched(2, true) == "-w");
  CHECK(watched(3, false) == "---");
}

TEST_CASE("audit gaps grow and vary and never pass the longest") {
  const std::int64_t longest = GENERATE(1, 10, 1000);
  AuditSchedule schedule{longest};
  std::vector<std::int64_t> gaps;
  while (gaps.size() < 40) {
    schedule.start_gap();
    for (gaps.push_back(0); !schedule.is_due(); ++gaps.back()) schedule.count_iteration();
  }
  CHECK(std::ranges::min(gaps) >= 1);
  CHECK(std::ranges::max(gaps) <= longest);
  CHECK(gaps.front() <= 16);
  CHECK(4 * gaps.back() >= 3 * longest);
  if (longest == 1000) CHECK(std::set(gaps.begin() + 10, gaps.end()).size() > 20);
  CHECK_FALSE(AuditSchedule{0}.is_due());
}

TEST_CASE("a failed audit comes again at once, and one that saw changes verifies nothing") {
  VariantPhase variant = replaying();
  variant.fail_audit();
  CHECK(variant.next(Mode::replay) == Phase::audit);
  variant.pass_audit(20, false);
  CHECK(variant.next(Mode::replay) == Phase::replay);
  CHECK(variant.last_verified() == 3);
  variant.pass_audit(30);
  CHECK(variant.last_verified() == 30);
}

TEST_CASE("a step falls back only if it may and nothing of the iteration has run") {
  StepOptions options;
  options.fall_back_to_eager = GENERATE(false, true);
  const bool is_capture_error = GENERATE(false, true);
  const Progress progress = GENERATE(Progress::none, Progress::partial);
  StepPhase step{options};
  step.begin();
  step.reach(progress);
  const bool falls_back =
      options.fall_back_to_eager && is_capture_error && progress == Progress::none;
  CHECK(step.after_failed_capture(is_capture_error) ==
        (falls_back ? Reaction::fall_back : Reaction::raise));
  CHECK(step.mode() == (falls_back ? Mode::eager : Mode::replay));
  CHECK(step.after_hazard(OnHazard::warn) == Reaction::go_on);
  CHECK(step.after_hazard(OnHazard::raise) == Reaction::raise);
  CHECK(step.after_hazard(OnHazard::fall_back_to_eager) ==
        (progress == Progress::none ? Reaction::fall_back : Reaction::raise));
}

TEST_CASE("only a failure in the middle of an iteration breaks a step, until its reset") {
  const StepOptions options;
  const Progress progress = GENERATE(Progress::none, Progress::partial, Progress::complete);
  StepPhase step{options};
  step.begin();
  CHECK(step.standing() == Standing::running);
  step.reach(progress);
  step.end(true);
  CHECK(step.standing() == (progress == Progress::partial ? Standing::broken : Standing::ready));
  step.reset();
  step.begin();
  CHECK(step.progress() == Progress::none);
  step.release();
  step.end(false);
  CHECK(step.standing() == Standing::released);
}

TEST_CASE("a drift raises or moves to recapture, which a Break moves on to eager") {
  StepOptions options;
  StepPhase step{options};
  CHECK(step.after_break() == Reaction::go_on);
  CHECK(step.after_drift() == Reaction::raise);
  options.validation.on_drift = OnDrift::recapture;
  CHECK(step.after_drift() == Reaction::recapture);
  CHECK(replaying().next(step.mode()) == Phase::recapture);
  CHECK(step.after_break() == Reaction::fall_back);
  CHECK(replaying().next(step.mode()) == Phase::eager);
  step.reset();
  CHECK(step.mode() == Mode::replay);
}

TEST_CASE("ranks move toward eager together, and never back") {
  const StepOptions options = in_mode(Mode::recapture);
  StepPhase step{options};
  CHECK(step.after_agreement(Mode::replay) == Reaction::go_on);
  CHECK(step.mode() == Mode::recapture);
  CHECK(step.after_agreement(Mode::eager) == Reaction::fall_back);
}

TEST_CASE("after another rank's failure this one tries the same phase again") {
  VariantPhase variant{{}};
  for (int iteration = 0; iteration < 200; ++iteration) {
    const VariantPhase before = variant;
    const Phase phase = variant.next(Mode::replay);
    if (phase == Phase::first_capture || phase == Phase::audit) {
      VariantPhase undone = variant;
      advance(undone, Mode::replay);
      undone.undo_capture(before);
      CHECK(undone.next(Mode::replay) == phase);
    }
    advance(variant, Mode::replay);
  }
}

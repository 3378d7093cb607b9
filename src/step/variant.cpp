#include "step/variant.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "cuda/at_exit.hpp"
#include "step/capture/stopwatch.hpp"
#include "step/failure.hpp"
#include "step/range.hpp"
#include "step/validate/verifier.hpp"

namespace stepgraph::detail {

Variant::Variant(StepSetup& setup, const Key& key)
    : setup_{setup},
      launcher_{setup, key},
      validator_{setup.options, setup.device(), setup.options.on_warning},
      phase_{setup.options} {}

Variant::~Variant() { device().waiter().outlast(launcher_.launched()); }

void Variant::wait() const { device().waiter().wait_for(launcher_.launched()); }

const Recording& Variant::live() const {
  if (!recording_) throw Error{"a variant that has no graph was asked for it"};
  return *recording_;
}

void Variant::announce(const char* verb) {
  if (setup_.ranks.empty()) return;
  setup_.ranks.require_same(fmt::format("{} '{}'{} at iteration {}", verb, setup_.options.name,
                                        key().size() > 0 ? " for the key " + key().text() : "",
                                        setup_.state.iteration));
}

template <class Work>
void Variant::guard_capture(const Work& work) {
  const VariantPhase before = phase_;
  try {
    work();
  } catch (...) {
    if (executable_.empty() && !contest_) drop_graph();
    trim_arena_quietly();
    if (validator_.has_escaped_on_helper()) setup_.phase.reach(Progress::partial);
    if (setup_.phase.after_failed_capture(current_is<CaptureError>()) == Reaction::raise) {
      setup_.ranks.settle_failure(current_message());
      throw;
    }
    fall_back(current_message(), true);
  }
  settle_with_ranks(before);
}

void Variant::settle_with_ranks(const VariantPhase& before) {
  Reaction reaction = Reaction::go_on;
  try {
    reaction = setup_.phase.after_agreement(setup_.ranks.settle(mode()));
  } catch (...) {
    phase_.undo_capture(before);
    if (!phase_.has_graph()) drop_graph();
    throw;
  }
  if (reaction == Reaction::fall_back) fall_back("another rank does", true);
  if (reaction != Reaction::recapture) return;
  setup_.options.on_warning(fmt::format(
      "'{}' is captured at every iteration from now on: another rank's is", setup_.options.name));
}

void Variant::run() {
  const Phase phase = phase_.next(mode());
  // Ranks that replay a step with one variant cannot differ, so they are spared an agreement.
  if (phase != Phase::replay || key().size() > 0) {
    constexpr std::array verbs{"eagerly runs", "warms up", "captures",
                               "captures",     "audits",   "replays"};
    launcher_.require_inputs();  // Before the body's host code can advance anything.
    announce(verbs.at(static_cast<std::size_t>(phase)));
  }
  if (phase == Phase::warm_up) return warm_up();
  if (phase == Phase::first_capture) guard_capture([this] { capture_first(); });
  if (phase == Phase::recapture) guard_capture([this] { recapture(); });
  if (phase == Phase::audit) {
    std::optional<Recording> fresh;
    guard_capture([&] { fresh = audit_graph(); });
    if (fresh && mode() == Mode::recapture && !refuse_recapture(true)) {
      fresh->reads_host_buffers = true;  // It was captured for replay, so nobody has looked.
      install(std::move(*fresh));
    }
  }
  if (mode() != Mode::eager) return replay_live();
  drop_graph();  // Another variant may have fallen back.
  const NvtxRange range{"stepgraph eager"};
  launcher_.run_eagerly(nullptr);
  ++setup_.stats.eager_runs;
}

void Variant::audit() {
  if (mode() != Mode::replay || !phase_.has_graph()) return;
  announce("audits");
  guard_capture([this] { audit_graph(); });
}

void Variant::verify(double tolerance) {
  announce("verifies");
  const bool replays = mode() == Mode::replay && phase_.has_graph();
  const cuda::AtExit trim{[this] { trim_arena_quietly(); }};
  try {
    verify_iteration({.launcher = launcher_,
                      .validator = validator_,
                      .capture = [this](auto plan, auto order) { return capture(plan, order); },
                      .live = replays ? recording() : nullptr,
                      .executable = contest_ ? contest_->kept(executable_) : executable_,
                      .tolerance = tolerance});
  } catch (...) {
    setup_.ranks.fail(current_message());  // The others may have counted the iteration.
    throw;
  }
  if (replays) phase_.pass_audit(setup_.state.iteration - 1);
}

Profile Variant::profile() {
  if (mode() != Mode::replay || !phase_.has_graph() || launcher_.has_breaks()) {
    throw UsageError{"profile() needs a step that is replaying its graph, and has no Break"};
  }
  launcher_.require_inputs();
  announce("profiles");
  setup_.is_profiling = true;
  const cuda::AtExit stop{[this] { setup_.is_profiling = false; }};
  std::optional<Recording> fresh;
  guard_capture([&] { fresh = audit_graph(); });
  if (!fresh || mode() == Mode::eager) throw UsageError{"the step has no graph to profile now"};
  Stopwatch stopwatch{*fresh, *setup_.exchange};
  const Executable timed = instantiate(*fresh, device().stream());
  replay(timed, *fresh);
  device().waiter().wait_for_stream();
  return stopwatch.read(device().stream(), setup_.order() == plan::Order::by_data);
}

void Variant::warm_up() {
  const NvtxRange range{"stepgraph warm-up"};
  if (phase_.watches_warm_up()) {
    CallWatch watch = validator_.watch();
    warm_up_layout_ = launcher_.run_eagerly(&watch);
    // Ending CUPTI may wait for the device, and would not notice a lost rank.
    if (!setup_.ranks.empty()) wait();
    validator_.add_warm_up(watch.finish());
  } else {
    warm_up_layout_ = launcher_.run_eagerly(nullptr);
  }
  phase_.count_warm_up();
  ++setup_.stats.eager_runs;
}

void Variant::capture_first() {
  if (refuse_recapture(false)) return;
  // A capture would run any escaped work for real, and advance the body's host state. So hazards
  // that the warm-up showed are settled first, while a fallback still matches the eager step.
  validator_.set_capture({});
  Findings early = validator_.judge(mode());
  if (has_error(early) && !tolerate(std::move(early), false)) return;

  if (warm_up_layout_) plan_ = setup_.planned(*warm_up_layout_);
  warm_up_layout_.reset();
  Recording recording;
  try {
    recording = capture_watched();
  } catch (const CaptureError&) {
    Findings causes = validator_.judge(mode(), true);
    if (has_error(causes) && !tolerate(std::move(causes), true)) return;
    throw;
  }
  if (refuse_recapture(true)) return;
  // In recapture mode the body may advance host state, so a new plan waits for the next iteration.
  // Ranks must all capture equally often, whichever of them would gain.
  const bool captures_again = replan(recording) || !setup_.ranks.empty();
  if (captures_again && mode() == Mode::replay && setup_.phase.progress() == Progress::none) {
    recording = capture(plan());
    ++setup_.stats.captures;
  }
  read_epoch_ = Pool::epoch();
  validator_.prepare(recording);
  Findings findings = validator_.judge(mode());
  validator_.inspect(recording, mode(), findings);
  if (!tolerate(std::move(findings), true)) return;
  install(std::move(recording));
  start_contest();
  validator_.drop_watched_calls();
  phase_.pass_audit(setup_.state.iteration);
  device().pool().trim_arena();
}

Recording Variant::capture_watched() {
  ++setup_.stats.captures;
  if (!validator_.enabled()) return capture(plan());
  CallWatch watch = validator_.watch();
  const auto testify = [&] {
    if (validator_.set_capture(watch.finish())) setup_.phase.reach(Progress::partial);
  };
  Recording recording;
  try {
    recording = capture(plan());
  } catch (...) {
    testify();
    throw;
  }
  testify();
  return recording;
}

void Variant::recapture() {
  if (refuse_recapture(false)) return;
  Recording recording = capture(plan());
  ++setup_.stats.captures;
  if (refuse_recapture(true)) return;
  replan(recording);
  // Reading a graph takes as long as capturing it, so it is done only now and then.
  if (phase_.is_audit_due() || read_epoch_ != Pool::epoch() || recording.needs_inspection) {
    validator_.prepare(recording);
    launcher_.require_memory(recording);
    Findings findings;
    validator_.inspect(recording, mode(), findings);
    if (!tolerate(std::move(findings), true)) return;
    read_epoch_ = Pool::epoch();
    phase_.pass_audit(setup_.state.iteration);
  }
  install(std::move(recording));
}

std::optional<Recording> Variant::audit_graph() {
  const NvtxRange range{"stepgraph audit"};
  launcher_.require_memory(live());
  if (contest_) contest_->drop_loser(executable_, *setup_.exchange);
  Recording fresh = capture(&live().footprint.layout);
  ++setup_.stats.audits;
  Findings findings = validator_.compare(live().graph().model, validator_.prepare(fresh));
  const bool is_same = findings.empty();
  validator_.drop_accepted(findings);
  if (has_error(findings)) {
    const DriftError drift = validator_.drift_error(findings, phase_.last_verified());
    if (setup_.phase.after_drift() == Reaction::raise) {
      phase_.fail_audit();
      throw DriftError{drift};
    }
    setup_.options.on_warning(
        fmt::format("{}It is captured at every iteration from now on.", drift.what()));
    findings.clear();
  }
  validator_.inspect(fresh, mode(), findings);
  if (has_error(findings)) phase_.fail_audit();
  if (!tolerate(std::move(findings), true)) return std::nullopt;
  phase_.pass_audit(setup_.state.iteration, is_same);
  return fresh;
}

Recording Variant::capture(const ledger::Layout* plan, plan::Order order) {
  const NvtxRange range{"stepgraph capture"};
  const Hooks& hooks = setup_.options.hooks;
  if (hooks.before_capture) hooks.before_capture();
  const auto began = Clock::now();
  Recording recording;
  try {
    recording = launcher_.capture(plan, order);
  } catch (...) {
    rethrow_from_capture();
  }
  setup_.stats.capture_seconds = seconds_since(began);
  for (const Segment& segment : recording.segments) {
    if (hooks.after_capture) hooks.after_capture(segment.graph.get());
  }
  if (hooks.after_capture) recording.read.reset();  // The hook may have changed the graph.
  return recording;
}

bool Variant::replan(const Recording& recording) {
  const ledger::Layout& taken = recording.footprint.layout;
  const auto pages = [this](const ledger::Layout& layout) {
    return ledger::round_up(layout.placement.bytes, device().pool().page_bytes());
  };
  // Shapes may change at every recapture, so there only growth is worth the planner's time.
  const bool has_grown = !plan_ || pages(taken) > pages(*plan_);
  if (recording.footprint.followed_plan || (mode() == Mode::recapture && !has_grown)) {
    return false;
  }
  plan_ = setup_.planned(taken);
  return pages(*plan_) < pages(taken) || setup_.order() == plan::Order::by_data;
}

bool Variant::tolerate(Findings findings, bool body_ran) {
  validator_.drop_accepted(findings);
  if (findings.empty()) return true;
  const HazardError error = validator_.describe(findings);
  const OnHazard policy = validator_.policy_for(findings, error);
  if (policy != OnHazard::warn && validator_.has_escaped_on_helper()) {
    setup_.phase.reach(Progress::partial);
  }
  const Reaction reaction = setup_.phase.after_hazard(policy);
  if (reaction == Reaction::raise) throw HazardError{error};
  reaction == Reaction::go_on ? validator_.accept(findings, error)
                              : fall_back(error.what(), body_ran);
  return reaction == Reaction::go_on;
}

bool Variant::refuse_recapture(bool body_ran) {
  if (!launcher_.has_breaks() || setup_.phase.after_break() == Reaction::go_on) return false;
  fall_back("in recapture mode, the code after a Break would run before it", body_ran);
  return true;
}

void Variant::fall_back(const std::string& cause, bool body_ran) {
  drop_graph();
  setup_.options.on_warning(fmt::format(
      "'{}' runs eagerly from iteration {} on{}: {}", setup_.options.name, setup_.state.iteration,
      body_ran ? ", for which its host code runs twice" : "", cause));
}

void Variant::trim_arena_quietly() const noexcept {
  cuda::clean_up_on(device().ordinal(), [this] { device().pool().trim_arena(); });
}

}  // namespace stepgraph::detail

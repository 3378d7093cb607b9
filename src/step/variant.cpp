#include "step/variant.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "cuda/at_exit.hpp"
#include "cuda/graph.hpp"
#include "step/failure.hpp"
#include "step/range.hpp"
#include "step/capture/stopwatch.hpp"
#include "step/validate/verifier.hpp"

namespace stepgraph::detail {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) { return Seconds{Clock::now() - start}.count(); }

bool has_work_beside_branch(const Recording& recording) {
  return std::ranges::any_of(recording.annotations.graphs, [](const auto& graph) {
    return !graph.second.beside_branches.empty();
  });
}

}  // namespace

Variant::Variant(StepSetup& setup, const Key& key)
    : setup_{setup},
      launcher_{setup, key},
      validator_{setup.options, setup.device(), setup.options.on_warning} {}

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
  const AuditSchedule schedule = validator_.schedule();
  const bool had_graph = has_graph();
  try {
    work();
  } catch (...) {
    if (!has_graph()) drop_graph();
    trim_arena_quietly();
    if (!setup_.options.fall_back_to_eager || setup_.progress != Progress::none ||
        !current_is<CaptureError>()) {
      setup_.ranks.settle_failure(current_message());
      throw;
    }
    fall_back(current_message(), true);
  }
  settle_with_ranks(schedule, had_graph);
}

void Variant::settle_with_ranks(const AuditSchedule& schedule, bool had_graph) {
  Mode agreed = setup_.mode;
  try {
    agreed = setup_.ranks.settle(setup_.mode);
  } catch (...) {  // Leaves this rank where the one that failed is, so that both can try again.
    validator_.schedule() = schedule;
    had_graph ? validator_.schedule().make_due() : drop_graph();
    throw;
  }
  if (agreed == setup_.mode) return;
  if (agreed == Mode::eager) return fall_back("another rank does", true);
  setup_.mode = agreed;
  setup_.options.on_warning(fmt::format(
      "'{}' is captured at every iteration from now on: another rank's is", setup_.options.name));
}

void Variant::run() {
  if (setup_.mode == Mode::eager || warm_ups_done_ < setup_.options.warm_up) {
    launcher_.require_inputs();
    announce(setup_.mode == Mode::eager ? "eagerly runs" : "warms up");
  } else if (!has_graph() || setup_.mode == Mode::recapture) {
    launcher_.require_inputs();  // Before the body's host code can advance anything.
    announce("captures");
    guard_capture([this] { has_graph() ? recapture() : capture_first(); });
  } else if (validator_.schedule().is_due()) {
    launcher_.require_inputs();
    announce("audits");
    std::optional<Recording> fresh;
    guard_capture([&] { fresh = audit_graph(); });
    if (fresh && setup_.mode == Mode::recapture && !refuse_recapture(true)) {
      install(std::move(*fresh));
    }
  } else if (key().size() > 0) {
    launcher_.require_inputs();
    announce("replays");
  }
  if (setup_.mode == Mode::eager) drop_graph();  // Another variant may have fallen back.
  has_graph() ? replay(executable_, live()) : run_eagerly();
}

void Variant::audit() {
  if (setup_.mode != Mode::replay || !has_graph()) return;
  announce("audits");
  guard_capture([this] { audit_graph(); });
}

void Variant::verify(double tolerance) {
  announce("verifies");
  const bool replays = setup_.mode == Mode::replay && has_graph();
  const cuda::AtExit trim{[this] { trim_arena_quietly(); }};
  try {
    verify_iteration({.launcher = launcher_,
                      .validator = validator_,
                      .capture = [this](auto plan, auto order) { return capture(plan, order); },
                      .live = replays ? recording() : nullptr,
                      .executable = executable_,
                      .tolerance = tolerance});
  } catch (...) {
    setup_.ranks.fail(current_message());  // The others may have counted the iteration.
    throw;
  }
  if (replays) validator_.passed_audit(setup_.state.iteration - 1);
}

Profile Variant::profile() {
  if (setup_.mode != Mode::replay || !has_graph() || launcher_.has_breaks()) {
    throw UsageError{"profile() needs a step that is replaying its graph, and has no Break"};
  }
  launcher_.require_inputs();
  announce("profiles");
  setup_.is_profiling = true;
  const cuda::AtExit stop{[this] { setup_.is_profiling = false; }};
  std::optional<Recording> fresh;
  guard_capture([&] { fresh = audit_graph(); });
  if (!fresh || setup_.mode == Mode::eager) throw UsageError{"the step has no graph to profile now"};
  Stopwatch stopwatch{*fresh, *setup_.exchange};
  const Executable timed = instantiate(*fresh, device().stream());
  replay(timed, *fresh);
  device().waiter().wait_for_stream();
  return stopwatch.read(device().stream());
}

void Variant::run_eagerly() {
  const NvtxRange range{setup_.mode == Mode::eager ? "stepgraph eager" : "stepgraph warm-up"};
  if (setup_.mode == Mode::eager) {
    launcher_.run_eagerly();
  } else if (validator_.watches_warm_up(warm_ups_done_)) {
    CallWatch watch = validator_.watch();
    warm_up_layout_ = launcher_.run_eagerly();
    // Ending CUPTI may wait for the device, and would not notice a lost rank.
    if (!setup_.ranks.empty()) wait();
    validator_.add_warm_up(watch.finish());
  } else {
    warm_up_layout_ = launcher_.run_eagerly();
  }
  if (setup_.mode != Mode::eager) ++warm_ups_done_;
  ++setup_.stats.eager_runs;
}

void Variant::replay(const Executable& executable, const Recording& recording) {
  const NvtxRange range{"stepgraph replay"};
  const Hooks& hooks = setup_.options.hooks;
  if (hooks.before_replay) hooks.before_replay();
  launcher_.launch(executable, recording);
  validator_.schedule().count_iteration();
  ++setup_.stats.replays;
  if (hooks.after_replay) hooks.after_replay();
}

void Variant::capture_first() {
  if (refuse_recapture(false)) return;
  // A capture would run any escaped work for real, and advance the body's host state. So hazards
  // that the warm-up showed are settled first, while a fallback still matches the eager step.
  validator_.set_capture({});
  Findings early = validator_.judge(setup_.mode);
  if (has_error(early) && !tolerate(std::move(early), false)) return;

  if (warm_up_layout_) plan_ = setup_.planned(*warm_up_layout_);
  warm_up_layout_.reset();
  Recording recording;
  try {
    recording = capture_watched();
  } catch (const CaptureError&) {
    // A capture that was cut short differs from the warm-up, but not as the cause of its failure.
    Findings causes = validator_.judge(Mode::recapture);
    if (has_error(causes) && !tolerate(std::move(causes), true)) return;
    throw;
  }
  if (refuse_recapture(true)) return;
  // In recapture mode the body may advance host state, so a new plan waits for the next iteration.
  // Ranks must all capture equally often, whichever of them would gain.
  const bool captures_again = replan(recording) || !setup_.ranks.empty();
  if (captures_again && setup_.mode == Mode::replay && setup_.progress == Progress::none) {
    recording = capture(plan());
    ++setup_.stats.captures;
  }
  read_epoch_ = Pool::epoch();
  record::GraphRecord graph = validator_.read(recording);
  Findings findings = validator_.judge(setup_.mode);
  validator_.inspect(graph, recording, findings);
  if (!tolerate(std::move(findings), true)) return;
  install(std::move(recording));
  validator_.accept(std::move(graph), setup_.state.iteration);
  device().pool().trim_arena();
}

Recording Variant::capture_watched() {
  ++setup_.stats.captures;
  if (!validator_.enabled()) return capture(plan());
  CallWatch watch = validator_.watch();
  const auto testify = [&] {
    if (validator_.set_capture(watch.finish())) setup_.progress = Progress::partial;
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
  if (validator_.schedule().is_due() || read_epoch_ != Pool::epoch() ||
      has_work_beside_branch(recording)) {
    const record::GraphRecord graph = validator_.read(recording);
    launcher_.require_memory(recording);
    Findings findings;
    validator_.inspect(graph, recording, findings);
    if (!tolerate(std::move(findings), true)) return;
    read_epoch_ = Pool::epoch();
    validator_.passed_audit(setup_.state.iteration);
  }
  install(std::move(recording));
}

std::optional<Recording> Variant::audit_graph() {
  const NvtxRange range{"stepgraph audit"};
  launcher_.require_memory(live());
  Recording fresh = capture(&live().footprint.layout);
  ++setup_.stats.audits;
  const record::GraphRecord graph = validator_.read(fresh);
  Findings findings = validator_.compare(validator_.live(), graph);
  validator_.drop_accepted(findings);
  if (has_error(findings)) {
    if (setup_.options.validation.on_drift == OnDrift::raise) {
      validator_.schedule().make_due();
      throw validator_.drift_error(findings);
    }
    setup_.mode = Mode::recapture;
    setup_.options.on_warning(fmt::format("{}It is captured at every iteration from now on.",
                                         validator_.drift_error(findings).what()));
    findings.clear();
  }
  validator_.inspect(graph, fresh, findings);
  if (has_error(findings)) validator_.schedule().make_due();
  if (!tolerate(std::move(findings), true)) return std::nullopt;
  validator_.passed_audit(setup_.state.iteration);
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
  return recording;
}

bool Variant::replan(const Recording& recording) {
  const ledger::Layout& taken = recording.footprint.layout;
  const auto pages = [this](const ledger::Layout& layout) {
    return ledger::round_up(layout.placement.bytes, device().pool().page_bytes());
  };
  // Shapes may change at every recapture, so there only growth is worth the planner's time.
  const bool has_grown = !plan_ || pages(taken) > pages(*plan_);
  if (recording.footprint.followed_plan || (setup_.mode == Mode::recapture && !has_grown)) {
    return false;
  }
  plan_ = setup_.planned(taken);
  return pages(*plan_) < pages(taken) || setup_.order() == plan::Order::by_data;
}

void Variant::install(Recording recording) {
  const bool may_update =
      executable_.size() == 1 && !recording.has_breaks() && recording.annotations.arms.empty();
  if (!may_update || !cuda::try_update(executable_[0].get(), recording.segments[0].graph.get())) {
    const auto began = Clock::now();
    executable_.clear();  // A failed update may have left it in part changed.
    try {
      executable_ = instantiate(recording, device().stream());
    } catch (...) {
      rethrow_from_capture();
    }
    ++setup_.stats.instantiations;
    setup_.stats.instantiate_seconds = seconds_since(began);
  }
  recording_ = std::move(recording);
}

bool Variant::tolerate(Findings findings, bool body_ran) {
  const std::optional<HazardError> cause = validator_.resolve(std::move(findings));
  if (!cause) return true;
  if (setup_.progress != Progress::none) throw HazardError{*cause};
  fall_back(cause->what(), body_ran);
  return false;
}

bool Variant::refuse_recapture(bool body_ran) {
  if (setup_.mode != Mode::recapture || !launcher_.has_breaks()) return false;
  fall_back("in recapture mode, the code after a Break would run before it", body_ran);
  return true;
}

void Variant::fall_back(const std::string& cause, bool body_ran) {
  drop_graph();
  setup_.mode = Mode::eager;
  setup_.options.on_warning(fmt::format(
      "'{}' runs eagerly from iteration {} on{}: {}", setup_.options.name, setup_.state.iteration,
      body_ran ? ", for which its host code runs twice" : "", cause));
}

void Variant::drop_graph() {
  executable_.clear();
  recording_.reset();
}

void Variant::trim_arena_quietly() const noexcept {
  cuda::clean_up_on(device().ordinal(), [this] { device().pool().trim_arena(); });
}

}  // namespace stepgraph::detail

#include "step/runner.hpp"

#include <fmt/format.h>

#include <chrono>
#include <cstdlib>

#include "cuda/graph.hpp"
#include "step/failure.hpp"
#include "step/mode.hpp"
#include "step/range.hpp"
#include "step/scopes.hpp"
#include "step/verifier.hpp"

namespace stepgraph::detail {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>{Clock::now() - start}.count();
}

StepOptions completed(StepOptions options) {
  if (options.warm_up < 0 || options.validation.audit_every < 0) {
    throw UsageError{"StepOptions::warm_up and Validation::audit_every cannot be negative"};
  }
  options.mode = effective_mode(options.mode, std::getenv("STEPGRAPH_MODE"));
  if (!options.on_warning) options.on_warning = print_warning;
  return options;
}

}  // namespace

Runner::Runner(const std::shared_ptr<Exchange>& exchange, Step::Body body, StepOptions options)
    : options_{completed(std::move(options))},
      mode_{options_.mode},
      executor_{exchange, std::move(body), options_.seed.value_or(exchange->number_step())},
      validator_{options_, device(), options_.on_warning} {}

Runner::~Runner() {
  cuda::clean_up_on(device().ordinal(), [this] { executor_.forget(); });
}

void Runner::require_idle(const char* call) const {
  if (running_) throw UsageError{fmt::format("a hook of '{}' cannot call its {}", name(), call)};
}

template <class Work>
void Runner::attempt(const char* call, const Work& work) {
  require_idle(call);
  if (broken_) {
    UsageError refusal{fmt::format("'{}' failed in the middle of an iteration", name())};
    refusal.set_progress(Progress::partial, ": restore a sound state, then call reset()");
    throw UsageError{refusal};
  }
  const std::int64_t iteration = state().iteration;
  const record::Mute mute;
  running_ = true;
  try {
    executor_.begin_attempt();
    check_forbidden_sync();
    work();
    running_ = false;
  } catch (...) {
    running_ = false;
    broken_ = executor_.progress() == Progress::partial;
    rethrow_from_step(name(), iteration, executor_.progress());
  }
}

template <class Work>
void Runner::guard_capture(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (!executable_) drop_graph();
    cuda::clean_up_on(device().ordinal(), [this] { device().pool().trim_arena(); });
    const bool may_fall_back = options_.fall_back_to_eager &&
                               executor_.progress() == Progress::none &&
                               dynamic_cast<const CaptureError*>(&error) != nullptr;
    if (!may_fall_back) throw;
    fall_back(error, true);
  }
}

void Runner::run() {
  attempt("run()", [this] {
    const NvtxRange range{name().c_str()};
    if (mode_ != Mode::eager && warm_ups_done_ >= options_.warm_up) {
      executor_.require_inputs();  // Before the body's host code can advance anything.
      guard_capture([this] {
        if (!executable_) return capture_first();
        if (mode_ == Mode::recapture) return recapture();
        if (validator_.schedule().is_due()) audit_graph(true);
      });
    }
    executable_ ? replay() : run_eagerly();
    after_iteration();
  });
}

void Runner::audit() {
  if (mode_ != Mode::replay || !executable_) return;
  attempt("audit()", [this] { guard_capture([this] { audit_graph(false); }); });
}

void Runner::verify(double tolerance) {
  attempt("verify()", [&] {
    const NvtxRange range{"stepgraph verify"};
    const bool replays = mode_ == Mode::replay && executable_;
    const auto trim = [this](Pool* pool) {
      cuda::clean_up_on(device().ordinal(), [pool] { pool->trim_arena(); });
    };
    const std::unique_ptr<Pool, decltype(trim)> trim_at_end{&device().pool(), trim};
    verify_iteration({.name = name(),
                      .executor = executor_,
                      .validator = validator_,
                      .capture = [this](const ledger::Layout* plan) { return capture(plan); },
                      .warn = options_.on_warning,
                      .live = replays ? &recording() : nullptr,
                      .executable = executable_.get(),
                      .tolerance = tolerance});
    if (replays) validator_.passed_audit(state().iteration - 1);
    after_iteration();
  });
}

void Runner::run_eagerly() {
  const NvtxRange range{mode_ == Mode::eager ? "stepgraph eager" : "stepgraph warm-up"};
  if (mode_ == Mode::eager) {
    executor_.run_eagerly();
  } else if (validator_.watches_warm_up(warm_ups_done_)) {
    Witness witness = validator_.watch();
    warm_up_layout_ = executor_.run_eagerly();
    validator_.add_warm_up(witness.finish());
  } else {
    warm_up_layout_ = executor_.run_eagerly();
  }
  if (mode_ != Mode::eager) ++warm_ups_done_;
  ++stats_.eager_runs;
}

void Runner::replay() {
  const NvtxRange range{"stepgraph replay"};
  if (options_.hooks.before_replay) options_.hooks.before_replay();
  executor_.launch(executable_.get(), recording());
  validator_.schedule().count_iteration();
  ++stats_.replays;
  if (options_.hooks.after_replay) options_.hooks.after_replay();
}

void Runner::after_iteration() {
  try {
    device().pool().snapshot_after(state().iteration);
  } catch (const Error& error) {
    options_.on_warning(error.what());  // Training matters more than its snapshot.
  }
}

void Runner::capture_first() {
  // A capture would run any escaped work for real, and advance the body's host state. So hazards
  // that the warm-up showed are settled first, while a fallback still matches the eager step.
  validator_.set_capture({});
  if (Findings early = validator_.judge(mode_); has_error(early) && !tolerate(early, false)) return;

  if (warm_up_layout_) plan_ = std::exchange(warm_up_layout_, {})->planned();
  Recording recording;
  try {
    recording = capture_watched();
  } catch (const CaptureError&) {
    if (Findings causes = validator_.judge(mode_); has_error(causes) && !tolerate(causes, true))
      return;
    throw;
  }
  // In recapture mode the body may advance host state, so a new plan waits for the next iteration.
  if (replan(recording) && mode_ == Mode::replay && executor_.progress() == Progress::none) {
    recording = capture(plan_ ? &*plan_ : nullptr);
    ++stats_.captures;
  }
  read_epoch_ = Pool::epoch();
  record::GraphRecord graph = validator_.read(recording);
  Findings findings = validator_.judge(mode_);
  validator_.inspect(graph, recording, findings);
  if (!tolerate(std::move(findings), true)) return;
  install(std::move(recording));
  validator_.accept(std::move(graph), state().iteration);
  device().pool().trim_arena();
}

Recording Runner::capture_watched() {
  const ledger::Layout* plan = plan_ ? &*plan_ : nullptr;
  ++stats_.captures;
  if (!validator_.enabled()) return capture(plan);
  Witness witness = validator_.watch();
  const auto testify = [&] {
    if (validator_.set_capture(witness.finish())) executor_.set_progress(Progress::partial);
  };
  Recording recording;
  try {
    recording = capture(plan);
  } catch (...) {
    testify();
    throw;
  }
  testify();
  return recording;
}

void Runner::recapture() {
  Recording recording = capture(plan_ ? &*plan_ : nullptr);
  ++stats_.captures;
  replan(recording);
  // Reading a graph takes as long as capturing it, so it is done only now and then.
  if (validator_.schedule().is_due() || read_epoch_ != Pool::epoch()) {
    const record::GraphRecord graph = validator_.read(recording);
    executor_.require_memory(recording);
    Findings findings;
    validator_.inspect(graph, recording, findings);
    if (!tolerate(std::move(findings), true)) return;
    read_epoch_ = Pool::epoch();
    validator_.passed_audit(state().iteration);
  }
  install(std::move(recording));
}

void Runner::audit_graph(bool will_launch) {
  const NvtxRange range{"stepgraph audit"};
  executor_.require_memory(recording());
  Recording fresh = capture(&recording().footprint.layout);
  ++stats_.audits;
  const record::GraphRecord graph = validator_.read(fresh);
  Findings findings = validator_.compare(validator_.live(), graph);
  validator_.drop_accepted(findings);
  const bool has_drifted = has_error(findings);
  if (has_drifted) {
    if (options_.validation.on_drift == OnDrift::raise) {
      validator_.schedule().make_due();
      throw validator_.drift_error(findings);
    }
    mode_ = Mode::recapture;
    options_.on_warning(fmt::format("{}It is captured at every iteration from now on.",
                                    validator_.drift_error(findings).what()));
    findings.clear();
  }
  validator_.inspect(graph, fresh, findings);
  if (has_error(findings)) validator_.schedule().make_due();
  if (!tolerate(std::move(findings), true)) return;
  validator_.passed_audit(state().iteration);
  if (has_drifted && will_launch) install(std::move(fresh));
}

Recording Runner::capture(const ledger::Layout* plan) {
  const NvtxRange range{"stepgraph capture"};
  if (options_.hooks.before_capture) options_.hooks.before_capture();
  const auto began = Clock::now();
  Recording recording;
  try {
    recording = executor_.capture(plan);
  } catch (...) {
    rethrow_from_capture();
  }
  stats_.capture_seconds = seconds_since(began);
  if (options_.hooks.after_capture) options_.hooks.after_capture(recording.graph.get());
  return recording;
}

bool Runner::replan(const Recording& recording) {
  const ledger::Layout& taken = recording.footprint.layout;
  const auto pages = [this](const ledger::Layout& layout) {
    return ledger::round_up(layout.placement.bytes, device().pool().page_bytes());
  };
  // Shapes may change at every recapture, so there only growth is worth the planner's time.
  const bool has_grown = !plan_ || pages(taken) > pages(*plan_);
  if (recording.footprint.followed_plan || (mode_ == Mode::recapture && !has_grown)) return false;
  return pages(plan_.emplace(taken.planned())) < pages(taken);
}

void Runner::install(Recording recording) {
  if (!executable_ || !cuda::try_update(executable_.get(), recording.graph.get())) {
    const auto began = Clock::now();
    executable_.reset();  // A failed update may have left it in part changed.
    try {
      executable_ = cuda::instantiate(recording.graph.get(), device().stream());
    } catch (...) {
      rethrow_from_capture();
    }
    ++stats_.instantiations;
    stats_.instantiate_seconds = seconds_since(began);
  }
  recording_ = std::move(recording);
}

bool Runner::tolerate(Findings findings, bool body_ran) {
  const std::optional<HazardError> cause = validator_.resolve(std::move(findings));
  if (!cause) return true;
  if (executor_.progress() != Progress::none) throw HazardError{*cause};
  fall_back(*cause, body_ran);
  return false;
}

void Runner::fall_back(const Error& cause, bool body_ran) {
  drop_graph();
  mode_ = Mode::eager;
  options_.on_warning(
      fmt::format("'{}' runs eagerly from iteration {} on{}: {}", name(), state().iteration,
                  body_ran ? ", for which its host code runs twice" : "", cause.what()));
}

void Runner::drop_graph() {
  executable_.reset();
  recording_.reset();
}

void Runner::reset() {
  require_idle("reset()");
  const record::Mute mute;
  executor_.forget();
  validator_.reset();
  drop_graph();
  plan_.reset();
  warm_up_layout_.reset();
  warm_ups_done_ = 0;
  mode_ = options_.mode;
  broken_ = false;
  device().pool().trim_arena();
}

const Recording& Runner::recording() const {
  if (!recording_) throw UsageError{fmt::format("'{}' has no graph yet", name())};
  return *recording_;
}

StepStats Runner::stats() const {
  StepStats result = stats_;
  if (!recording_) return result;
  const ledger::Layout& layout = recording_->footprint.layout;
  result.nodes = cuda::node_count(recording_->graph.get());
  result.arena_bytes = layout.placement.bytes;
  result.arena_bound_bytes = plan::peak_bytes(layout.lifetimes);
  return result;
}

}  // namespace stepgraph::detail

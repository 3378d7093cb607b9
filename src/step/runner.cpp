#include "step/runner.hpp"

#include <fmt/format.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "cuda/graph.hpp"
#include "step/failure.hpp"
#include "step/mode.hpp"
#include "step/range.hpp"

namespace stepgraph::detail {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>{Clock::now() - start}.count();
}

StepOptions checked(StepOptions options) {
  if (options.warm_up < 0) throw UsageError{"StepOptions::warm_up cannot be negative"};
  options.mode = effective_mode(options.mode, std::getenv("STEPGRAPH_MODE"));
  return options;
}

}  // namespace

Runner::Runner(const std::shared_ptr<Exchange>& exchange, Step::Body body, StepOptions options)
    : options_{checked(std::move(options))},
      mode_{options_.mode},
      executor_{exchange, std::move(body), options_.seed.value_or(exchange->number_step())} {}

Runner::~Runner() {
  cuda::clean_up_on(device().ordinal(), [this] { executor_.forget(); });
}

void Runner::require_idle(const char* what) const {
  if (running_) throw UsageError{fmt::format("a hook of '{}' cannot call its {}", name(), what)};
}

void Runner::run() {
  require_idle("run()");
  if (broken_) {
    UsageError refusal{fmt::format("'{}' failed in the middle of an iteration", name())};
    refusal.set_progress(Progress::partial, ": restore a sound state, then call reset()");
    throw UsageError{refusal};
  }
  const std::int64_t iteration = state().iteration;
  running_ = true;
  try {
    executor_.begin_attempt();
    run_iteration();
    running_ = false;
  } catch (...) {
    running_ = false;
    broken_ = executor_.progress() == Progress::partial;
    rethrow_from_step(name(), iteration, executor_.progress());
  }
}

void Runner::run_iteration() {
  const NvtxRange range{name().c_str()};
  const bool wants_graph = mode_ != Mode::eager && warm_ups_done_ >= options_.warm_up;
  const bool has_graph = executable_ && mode_ == Mode::replay;
  if (wants_graph && (has_graph || try_capture())) {
    replay();
  } else {
    run_eagerly();
  }
}

void Runner::run_eagerly() {
  const NvtxRange range{mode_ == Mode::eager ? "stepgraph eager" : "stepgraph warm-up"};
  ledger::Layout layout = executor_.run_eagerly();
  ++stats_.eager_runs;
  if (mode_ == Mode::eager) return;
  ++warm_ups_done_;
  warm_up_layout_ = std::move(layout);
}

bool Runner::try_capture() {
  try {
    capture();
    return true;
  } catch (const Error& error) {
    if (!executable_) drop_graph();
    cuda::clean_up_on(device().ordinal(), [this] { device().pool().trim_arena(); });
    const bool may_fall_back = options_.fall_back_to_eager &&
                               executor_.progress() == Progress::none &&
                               dynamic_cast<const CaptureError*>(&error) != nullptr;
    if (!may_fall_back) throw;
    drop_graph();
    mode_ = Mode::eager;
    warn(fmt::format("'{}' runs eagerly from iteration {} on: {}", name(), state().iteration,
                     error.what()));
    return false;
  }
}

void Runner::capture() {
  const NvtxRange range{"stepgraph capture"};
  Pool& pool = device().pool();
  const auto pages = [&](const ledger::Layout& layout) {
    return ledger::round_up(layout.placement.bytes, pool.page_bytes());
  };
  const bool is_first = !executable_;
  if (warm_up_layout_) plan_ = std::exchange(warm_up_layout_, {})->planned();

  Recording recording = record();
  // A capture that strayed from the plan is safe, but may be wasteful. In recapture mode the body
  // may advance host state, so there the new plan has to wait for the next iteration.
  const bool has_grown = !plan_ || pages(recording.footprint.layout) > pages(*plan_);
  if (!recording.footprint.followed_plan && (has_grown || mode_ == Mode::replay)) {
    plan_ = recording.footprint.layout.planned();
    if (mode_ == Mode::replay && pages(*plan_) < pages(recording.footprint.layout)) {
      recording = record();
    }
  }
  install(std::move(recording));
  if (is_first) pool.trim_arena();
}

Recording Runner::record() {
  if (options_.hooks.before_capture) options_.hooks.before_capture();
  const auto began = Clock::now();
  Recording recording;
  try {
    recording = executor_.capture(plan_ ? &*plan_ : nullptr);
  } catch (...) {
    rethrow_from_capture();
  }
  ++stats_.captures;
  stats_.capture_seconds = seconds_since(began);
  if (options_.hooks.after_capture) options_.hooks.after_capture(recording.graph.get());
  return recording;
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

void Runner::replay() {
  const NvtxRange range{"stepgraph replay"};
  if (options_.hooks.before_replay) options_.hooks.before_replay();
  executor_.launch(executable_.get(), recording());
  ++stats_.replays;
  if (options_.hooks.after_replay) options_.hooks.after_replay();
}

void Runner::drop_graph() {
  executable_.reset();
  recording_.reset();
}

void Runner::reset() {
  require_idle("reset()");
  executor_.forget();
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

void Runner::warn(const std::string& message) const {
  if (options_.on_warning) return options_.on_warning(message);
  fmt::print(stderr, "stepgraph: warning: {}\n", message);
}

}  // namespace stepgraph::detail

// The checks that keep a replay from silently differing from the eager step.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "stepgraph/error.hpp"

namespace stepgraph {

/// What a Step does when a check finds that a replay would differ from the eager step.
enum class OnHazard {
  raise,  ///< Throw HazardError. No graph is launched.
  warn,   ///< Report it, and use the graph all the same.
  /// Report it, and run eagerly until `reset()`. It still throws if some of the iteration ran.
  fall_back_to_eager
};

/// What a Step does when an audit finds that the body no longer matches its graph.
enum class OnDrift {
  raise,     ///< Throw DriftError, at this run and at every later one that finds the drift.
  recapture  ///< Report it, and run in recapture mode until `reset()`.
};

/// The checks that a Step makes by itself. See docs/validation.md.
struct Validation {
  /// With false, the Step does not watch CUDA calls, inspect new graphs or schedule audits.
  bool enabled = true;
  /// For findings that are certain; the others only warn. `StepOptions::fall_back_to_eager` turns
  /// `raise` into a fallback too.
  OnHazard on_hazard = OnHazard::raise;
  /// If set, it is shown the hazards and chooses in place of `on_hazard`.
  std::function<OnHazard(const HazardError&)> decide;
  /// The most iterations from one audit to the next. 0 leaves only `Step::audit()`.
  std::int64_t audit_every = 1000;
  /// For scheduled audits, and for `Step::audit()`.
  OnDrift on_drift = OnDrift::raise;
};

/// A deliberate exception: while it lives, this thread's CUDA calls give no finding of one rule,
/// in the library's checks and under stepgraph-check.
class Allow {
 public:
  /// Throws UsageError unless `rule` is an id from docs/rules.md.
  explicit Allow(std::string_view rule);
  Allow(const Allow&) = delete;
  Allow& operator=(const Allow&) = delete;
  ~Allow();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Runs `loop`, and throws HazardError if this thread makes a CUDA call in it that waits for the
/// device: from the next `Step::run()`, or else at the end. Waiting on an Output is allowed. It
/// holds CUPTI throughout, which slows launches, so it is for tests and debugging.
void forbid_sync(const std::function<void()>& loop);

}  // namespace stepgraph

// What a Step does next, and what follows a failure, a drift or a disagreement. These are decisions
// over plain data: nothing here calls CUDA, a body or another rank.
#pragma once

#include <cstdint>
#include <random>

#include "stepgraph/step.hpp"

namespace stepgraph::detail {

/// Gaps double from 16 iterations up to the longest. Each is shortened by up to a quarter at
/// random, so that audits cannot keep missing something that has a period of its own.
class AuditSchedule {
 public:
  /// A `longest_gap` of 0 means never.
  // NOLINTNEXTLINE(bugprone-random-generator-seed): all ranks must audit at the same iterations.
  explicit AuditSchedule(std::int64_t longest_gap) : longest_gap_{longest_gap} {}

  /// Call it at a capture, and at each audit that passes.
  void start_gap();
  void count_iteration() { --left_; }
  /// After an audit that failed, so that the next run does not replay as if nothing was found.
  void make_due() { forced_ = true; }
  bool is_due() const { return forced_ || (longest_gap_ > 0 && left_ <= 0); }

 private:
  std::int64_t longest_gap_;
  std::int64_t gap_ = 8;
  std::int64_t left_ = 0;
  bool forced_ = false;
  std::minstd_rand random_;
};

enum class Phase { eager, warm_up, first_capture, recapture, audit, replay };

/// What the caller does about a problem. The mode has been changed to match.
enum class Reaction { go_on, raise, fall_back, recapture };

/// What all variants of a Step share: its mode, and whether it may run.
class StepPhase {
 public:
  enum class Standing { ready, running, broken, released };

  /// `options` must outlive it.
  explicit StepPhase(const StepOptions& options) : options_{options}, mode_{options.mode} {}

  const StepOptions& options() const { return options_; }
  Mode mode() const { return mode_; }
  Standing standing() const { return standing_; }
  /// How much of the current attempt at an iteration has reached the device.
  Progress progress() const { return progress_; }

  /// An attempt begins, which it may only when the step is ready.
  void begin();
  void reach(Progress progress) { progress_ = progress; }
  /// The attempt ends, by returning or by throwing. One that was left half done breaks the step.
  void end(bool failed);
  /// A Communicator that the body used is gone.
  void release() { standing_ = Standing::released; }
  void reset();

  /// `is_capture_error` is false for the errors that running eagerly would not cure.
  Reaction after_failed_capture(bool is_capture_error);
  /// `policy` is what the user chose for hazards that are certain.
  Reaction after_hazard(OnHazard policy);
  Reaction after_drift();
  /// Recapture would run the code after a Break before the Break.
  Reaction after_break();
  /// `agreed` is the mode nearest to eager that any rank needs.
  Reaction after_agreement(Mode agreed);

 private:
  Reaction move_to(Mode mode);

  const StepOptions& options_;
  Mode mode_;
  Standing standing_ = Standing::ready;
  Progress progress_ = Progress::none;
};

/// One key of a Step.
class VariantPhase {
 public:
  explicit VariantPhase(const StepOptions& options);

  Phase next(Mode mode) const;
  bool has_graph() const { return has_graph_; }
  bool is_audit_due() const { return schedule_.is_due(); }
  /// Only the last two warm-up iterations are watched, and never the first, so that first-use work
  /// is not taken for a hazard.
  bool watches_warm_up() const;
  /// The last iteration at which the body was seen to match the graph.
  std::int64_t last_verified() const { return last_verified_; }

  void count_warm_up() { ++warm_ups_done_; }
  void count_replay() { schedule_.count_iteration(); }
  void set_has_graph(bool has_graph) { has_graph_ = has_graph; }
  /// With `is_verified` false, it showed changes that were let pass.
  void pass_audit(std::int64_t iteration, bool is_verified = true);
  void fail_audit() { schedule_.make_due(); }
  /// A capture failed on another rank. This goes back to where that one is, which is `before`, so
  /// that both try the same again.
  void undo_capture(const VariantPhase& before);

 private:
  int warm_ups_;
  bool validates_;
  AuditSchedule schedule_;
  int warm_ups_done_ = 0;
  bool has_graph_ = false;
  std::int64_t last_verified_ = 0;
};

}  // namespace stepgraph::detail

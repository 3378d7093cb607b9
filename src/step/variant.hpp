#pragma once

#include <chrono>
#include <optional>

#include "step/contest.hpp"
#include "step/launcher.hpp"
#include "step/validate/validator.hpp"

namespace stepgraph::detail {

/// One key of a Step: its graph, and the doing of what its phase calls for. Calls need the device's
/// turn, and the device to be current.
class Variant {
 public:
  Variant(StepSetup& setup, const Key& key);
  Variant(const Variant&) = delete;
  Variant& operator=(const Variant&) = delete;
  /// Waits for its iterations, whatever the deadline.
  ~Variant();

  void run();
  void audit();
  void verify(double tolerance);
  Profile profile();
  /// Waits for its iterations.
  void wait() const;

  const Key& key() const { return launcher_.key(); }
  /// Null while it has no graph.
  const Recording* recording() const { return recording_ ? &*recording_ : nullptr; }
  /// Sets the members that say in which order its graph runs.
  void describe_order(StepStats& stats) const;

 private:
  using Clock = std::chrono::steady_clock;

  static double seconds_since(Clock::time_point start) {
    return Seconds{Clock::now() - start}.count();
  }
  Device& device() const { return setup_.device(); }
  Mode mode() const { return setup_.mode(); }
  const ledger::Layout* plan() const { return plan_ ? &*plan_ : nullptr; }
  const Recording& live() const;
  /// Has the ranks agree that they all do this now.
  void announce(const char* verb);
  /// Runs `work`, which captures, and has the ranks agree on its outcome. If it fails, this cleans
  /// up, and falls back if it may.
  template <class Work>
  void guard_capture(const Work& work);
  void settle_with_ranks(const VariantPhase& before);

  void warm_up();
  void replay(const Executable& executable, const Recording& recording,
              const std::shared_ptr<Lap>& lap = {});
  void replay_live();

  void capture_first();
  void recapture();
  /// Returns the fresh capture, unless the step has fallen back.
  std::optional<Recording> audit_graph();
  Recording capture(const ledger::Layout* plan) { return capture(plan, setup_.order()); }
  Recording capture(const ledger::Layout* plan, plan::Order order);
  Recording capture_watched();
  /// Plans again after a capture that strayed from the plan. Returns whether that gains anything.
  bool replan(const Recording& recording);
  void install(Recording recording);
  /// Instantiates the live graph again as a chain, if it was reordered and the two can race.
  void start_contest();
  /// For a graph with branches, of which CUDA allows only one executable.
  void capture_chain();

  /// Returns false if the policy is to fall back, which it has then done.
  bool tolerate(Findings findings, bool body_ran);
  /// Falls back if recapture cannot be right for this body, and says whether it did.
  bool refuse_recapture(bool body_ran);
  /// Drops the graph, and says why the step runs eagerly from now on.
  void fall_back(const std::string& cause, bool body_ran);
  void drop_graph();
  void trim_arena_quietly() const noexcept;

  StepSetup& setup_;
  Launcher launcher_;
  Validator validator_;
  VariantPhase phase_;
  std::uint64_t read_epoch_ = 0;
  std::optional<ledger::Layout> warm_up_layout_;
  std::optional<ledger::Layout> plan_;
  std::optional<Recording> recording_;
  Executable executable_;  // Empty once it has lost a contest, and been dropped.
  std::unique_ptr<Contest> contest_;
  bool is_for_replay_ = false;
};

}  // namespace stepgraph::detail

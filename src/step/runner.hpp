#pragma once

#include <optional>

#include "step/executor.hpp"
#include "step/validator.hpp"

namespace stepgraph::detail {

/// The state of a Step: which phase it is in, and its graph. Calls need the device's turn, and the
/// device to be current.
class Runner {
 public:
  Runner(const std::shared_ptr<Exchange>& exchange, Step::Body body, StepOptions options);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  void run();
  void audit();
  void verify(double tolerance);
  void reset();

  Device& device() const { return executor_.device(); }
  StepState& state() { return executor_.state(); }
  const std::string& name() const { return options_.name; }
  Mode mode() const { return mode_; }
  StepStats stats() const;
  /// Throws UsageError before the first capture.
  const Recording& recording() const;

 private:
  /// Runs `work`, and has whatever it throws state how far the iteration got.
  template <class Work>
  void attempt(const char* call, const Work& work);
  /// Runs `work`, which captures. If that fails, it cleans up, and falls back if it may.
  template <class Work>
  void guard_capture(const Work& work);

  void run_eagerly();
  void replay();
  void after_iteration();

  void capture_first();
  void recapture();
  void audit_graph(bool will_launch);
  Recording capture(const ledger::Layout* plan);
  Recording capture_watched();
  /// Plans again after a capture that strayed from the plan. Returns whether that saves memory.
  bool replan(const Recording& recording);
  void install(Recording recording);

  /// Returns false if the policy is to fall back, which it has then done.
  bool tolerate(Findings findings, bool body_ran);
  void fall_back(const Error& cause, bool body_ran);
  void drop_graph();
  void require_idle(const char* call) const;

  StepOptions options_;
  Mode mode_;
  Executor executor_;
  Validator validator_;
  StepStats stats_;
  int warm_ups_done_ = 0;
  bool running_ = false;
  bool broken_ = false;
  std::uint64_t read_epoch_ = 0;
  std::optional<ledger::Layout> warm_up_layout_;
  std::optional<ledger::Layout> plan_;
  std::optional<Recording> recording_;
  cuda::GraphExec executable_;
};

}  // namespace stepgraph::detail

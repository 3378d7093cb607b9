#pragma once

#include <optional>

#include "step/executor.hpp"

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
  void reset();

  Device& device() const { return executor_.device(); }
  StepState& state() { return executor_.state(); }
  const std::string& name() const { return options_.name; }
  Mode mode() const { return mode_; }
  StepStats stats() const;
  /// Throws UsageError before the first capture.
  const Recording& recording() const;

 private:
  void run_iteration();
  void run_eagerly();
  /// Returns false if it fell back to eager.
  bool try_capture();
  void capture();
  Recording record();
  void install(Recording recording);
  void replay();
  void drop_graph();
  void require_idle(const char* what) const;
  void warn(const std::string& message) const;

  StepOptions options_;
  Mode mode_;
  Executor executor_;
  StepStats stats_;
  int warm_ups_done_ = 0;
  bool running_ = false;
  bool broken_ = false;
  std::optional<ledger::Layout> warm_up_layout_;
  std::optional<ledger::Layout> plan_;
  std::optional<Recording> recording_;
  cuda::GraphExec executable_;
};

}  // namespace stepgraph::detail

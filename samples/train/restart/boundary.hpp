// What happens between two steps: whether to write a checkpoint, and whether to stop.
#pragma once

#include <csignal>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "options.hpp"

namespace train {

struct Decision {
  bool checkpoint = false;
  int stop_signal = 0;  ///< Unless it is 0, the run stops after the checkpoint.
};

/// In a run with a checkpoint file, this catches SIGINT and SIGTERM while it lives. The first
/// asks for a stop, and a second ends the process at once. Only one may exist at a time.
class Boundary {
 public:
  /// `timeout` and launchers pass one signal on by two routes, so a repeat this soon is not a
  /// second.
  static constexpr std::int64_t echo_ms = 200;

  explicit Boundary(const Options& options);
  Boundary(const Boundary&) = delete;
  Boundary& operator=(const Boundary&) = delete;
  ~Boundary();

  /// The only reader of the signals, so that the loop acts on one answer for each step.
  /// `agree` turns the signal that this rank has had, or 0, into the one that all ranks act on.
  Decision decide(std::int64_t steps_done, const std::function<int(int)>& agree = {}) const;

 private:
  bool checkpoints_;
  std::int64_t period_;
  std::int64_t last_step_;
  std::vector<std::pair<int, struct sigaction>> replaced_;
};

}  // namespace train

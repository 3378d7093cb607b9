// Runs a program under the injection library, and collects the events of all its processes.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "trace/event.hpp"

namespace stepgraph::check {

struct SessionOptions {
  std::vector<std::string> command;
  std::vector<int> ranks;  ///< Empty: all.
  std::string step_function;
  std::string step_range;  ///< A glob. Empty: `step`.
  /// Receives each event, symbolized, and with `process` counting from 1. If the program fails,
  /// the last event is of kind `exit`.
  std::function<void(const trace::Event&)> consume;
  /// Asked now and then. Once it says yes the program is ended, which is not a failure.
  std::function<bool()> has_enough;
};

/// Returns when the program, and every process of it that used CUDA, has ended. Throws if it cannot
/// be started. SIGINT, SIGTERM and SIGHUP are passed on to it; the second one kills it.
void run_session(const SessionOptions& options);

}  // namespace stepgraph::check

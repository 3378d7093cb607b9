#pragma once

#include <functional>

#include "step/validator.hpp"

namespace stepgraph::detail {

/// What `Step::verify()` needs of its Runner.
struct Verification {
  const std::string& name;
  Executor& executor;
  Validator& validator;
  /// Captures the body, with the hooks, on a plan that may be null.
  std::function<Recording(const ledger::Layout*)> capture;
  Warn warn;
  /// The graph that is being replayed. Without one, a fresh capture stands in.
  const Recording* live = nullptr;
  cudaGraphExec_t executable = nullptr;
  double tolerance = 0;
};

/// Does one iteration, or throws VerifyError with the state as it was.
void verify_iteration(const Verification& job);

}  // namespace stepgraph::detail

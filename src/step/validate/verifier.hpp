#pragma once

#include <functional>

#include "step/launcher.hpp"
#include "step/validate/validator.hpp"

namespace stepgraph::detail {

/// What `Step::verify()` needs of a Variant.
struct Verification {
  Launcher& launcher;
  Validator& validator;
  /// Captures the body, with the hooks, on a plan that may be null.
  std::function<Recording(const ledger::Layout*, plan::Order)> capture;
  /// The graph that is being replayed. Without one, a fresh capture stands in.
  const Recording* live = nullptr;
  const Executable& executable;
  double tolerance = 0;
};

/// Does one iteration, or throws VerifyError with the state as it was.
void verify_iteration(const Verification& job);

}  // namespace stepgraph::detail

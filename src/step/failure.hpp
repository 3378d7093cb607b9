// The wording and the types of the errors and warnings that leave a Step.
#pragma once

#include <string>

#include "stepgraph/error.hpp"

namespace stepgraph::detail {

/// In a catch block around a capture: rethrows as CaptureError. UsageError, OutOfMemory and
/// HazardError pass unchanged, because they say more, and running eagerly would not help.
[[noreturn]] void rethrow_from_capture();

/// In a catch block around an iteration: rethrows as an Error that states `progress`.
[[noreturn]] void rethrow_from_step(const std::string& step, std::int64_t iteration,
                                    Progress progress);

/// To standard error.
void print_warning(const std::string& message);

}  // namespace stepgraph::detail

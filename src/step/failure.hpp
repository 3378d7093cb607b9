// The wording and the types of the errors and warnings that leave a Step.
#pragma once

#include <string>

#include "stepgraph/error.hpp"

namespace stepgraph::detail {

/// These two describe the exception that is being handled.
std::string current_message();
template <class Exception>
bool current_is() {
  try {
    throw;
  } catch (const Exception&) {
    return true;
  } catch (...) {
    return false;
  }
}

/// In a catch block around a capture: rethrows as CaptureError. The errors that say more, and for
/// which running eagerly would not help, pass unchanged.
[[noreturn]] void rethrow_from_capture();

/// In a catch block around an iteration: rethrows as an Error that states `progress`.
[[noreturn]] void rethrow_from_step(const std::string& step, std::int64_t iteration,
                                    Progress progress);

/// To standard error.
void print_warning(const std::string& message);

}  // namespace stepgraph::detail

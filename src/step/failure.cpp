#include "step/failure.hpp"

#include <fmt/format.h>

namespace stepgraph::detail {
namespace {

const char* outcome(Progress progress) {
  switch (progress) {
    case Progress::none: return "nothing of it ran";
    case Progress::partial: return "some of it may have run, so run() refuses until reset()";
    case Progress::complete: break;
  }
  return "all of it was launched";
}

}  // namespace

std::string current_message() {
  try {
    throw;
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "an exception that is no std::exception";
  }
}

void rethrow_from_capture() {
  if (current_is<UsageError>() || current_is<OutOfMemory>() || current_is<HazardError>() ||
      current_is<DeadlineError>() || current_is<RankError>()) {
    throw;
  }
  throw CaptureError{"capture failed: " + current_message(), std::current_exception()};
}

void rethrow_from_step(const std::string& step, std::int64_t iteration, Progress progress) {
  const std::string note =
      fmt::format(" [iteration {} of '{}': {}]", iteration, step, outcome(progress));
  try {
    throw;
  } catch (Error& error) {
    error.set_progress(progress, note);
    throw;
  } catch (...) {
    StepError error{current_message(), std::current_exception()};
    error.set_progress(progress, note);
    throw StepError{error};
  }
}

void print_warning(const std::string& message) {
  fmt::print(stderr, "stepgraph: warning: {}\n", message);
}

}  // namespace stepgraph::detail

#include "library/thrown.hpp"
#include "step/failure.hpp"

using namespace stepgraph;

namespace {
template <class Thrown>
void fail_step(const Thrown& cause, bool in_capture, Progress progress) {
  try {
    try {
      throw Thrown{cause};
    } catch (...) {
      if (in_capture) detail::rethrow_from_capture();
      throw;
    }
  } catch (...) {
    detail::rethrow_from_step("train", 7, progress);
  }
}
}  // namespace

TEST_CASE("a foreign exception leaves a step as a typed error with its cause") {
  const auto error =
      thrown<StepError>([] { fail_step(std::domain_error{"bad"}, false, Progress::partial); });
  CHECK_THAT(error.what(), mentions("bad [iteration 7 of 'train': some of it may have run"));
  CHECK(error.progress() == Progress::partial);
  CHECK_THROWS_AS(std::rethrow_exception(error.cause()), std::domain_error);
  CHECK_THROWS_AS(fail_step(42, true, Progress::none), CaptureError);
}

TEST_CASE("the library's own errors keep their types through a capture") {
  const auto error =
      thrown<OutOfMemory>([] { fail_step(OutOfMemory{"full", 9, 4}, true, Progress::none); });
  CHECK(error.requested_bytes() == 9);
  CHECK_THAT(error.what(), mentions("nothing of it ran"));
  CHECK_THROWS_AS(fail_step(UsageError{"no"}, true, Progress::none), UsageError);
}

#include "library/kernels.hpp"
#include "library/thrown.hpp"

namespace {

using Clock = std::chrono::steady_clock;

sg::ContextOptions with_deadline(double seconds) {
  sg::ContextOptions options;
  options.deadline = sg::Seconds{seconds};
  return options;
}

}  // namespace

TEST_CASE("a stalled kernel is reported in time with its section", "[alone]") {
  constexpr double deadline = 0.3;
  const std::string how = GENERATE("flush", "synchronize", "run");
  sg::Context gpu{with_deadline(deadline)};
  const auto stalls = gpu.zeros<int>({1});
  sg::Output<float> loss{gpu};
  sg::StepOptions options = unchecked();
  options.name = "train";
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  f.section("forward");
                  sg::fill(f, loss.tensor(), 1);
                  f.section("backward");
                  f.launch(kernel::sleep_if, 1, 1, stalls, 450'000);
                  f.section("update");
                  sg::fill(f, stalls, 0);
                },
                options};
  run(step, 7);
  gpu.synchronize();
  sg::fill(gpu, stalls, 1);
  const auto began = Clock::now();
  const auto error = thrown<sg::DeadlineError>([&] {
    run(step, how == "run" ? 100 : 3);
    how == "flush" ? void(loss.flush()) : gpu.synchronize();
  });
  const double took = sg::Seconds{Clock::now() - began}.count();
  WARN(how << " reported a deadline of " << deadline << " s after " << took << " s");
  CHECK(took >= deadline);
  CHECK(took <= deadline * 1.1);
  CHECK(error.iteration() == 7);
  CHECK(error.section() == "backward");
  CHECK_THAT(error.what(), mentions("iteration 7 of 'train'"));

  step.run();  // The kernel ends by itself, and nothing was lost.
  CHECK(std::ssize(loss.flush()) == step.state().iteration);
}

TEST_CASE("a long queue that makes progress misses no deadline", "[alone]") {
  sg::Context gpu{with_deadline(0.1)};
  sg::Step step{gpu, [](sg::Frame& f) { f.launch(kernel::sleep, 1, 1, 10'000); }, unchecked()};
  run(step, 30);
  CHECK_NOTHROW(gpu.synchronize());
  gpu.launch(kernel::sleep, 1, 1, 200'000);
  CHECK(thrown<sg::DeadlineError>([&] { gpu.synchronize(); }).iteration() == -1);
  CHECK_THROWS_AS(sg::Context{with_deadline(0)}, sg::UsageError);
}

TEST_CASE("a section costs no node without a deadline") {
  sg::Context gpu;
  sg::Step step{gpu, [](sg::Frame& f) { f.section("only"); }, unchecked(sg::Mode::replay, 0)};
  step.run();
  CHECK(step.stats().nodes == 2);  // The first and the last kernel of every iteration.
}

TEST_CASE("a wait notices a fault on the device", "[provokes-errors]") {
  sg::Context gpu;
  sg::Output<float> loss{gpu};
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  f.launch(kernel::sleep, 1, 1, 50'000);
                  f.launch(kernel::trap, 1, 1);
                  sg::fill(f, loss.tensor(), 1);
                },
                unchecked(sg::Mode::replay, 0)};
  step.run();
  CHECK_THROWS_AS(loss.latest(), sg::CudaError);
}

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

TEST_CASE("a run that misses its deadline can be tried again") {
  sg::Context gpu{with_deadline(0.05)};
  const auto total = gpu.zeros<float>({1});
  sg::Output<float> result{gpu, {"result", 2}};
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  f.launch(kernel::add, 1, 1, total, 1);
                  sg::copy(f, result.tensor(), total);
                },
                unchecked(EVERY_MODE)};
  int missed = 0;
  const auto until_it_works = [&](const auto& work) {
    for (;; ++missed) {
      try {
        return work();
      } catch (const sg::DeadlineError& error) {
        REQUIRE(error.progress() == sg::Progress::none);
      }
    }
  };
  for (int i = 0; i < 12; ++i) {
    if (i == 6) gpu.launch(kernel::sleep, 1, 1, 300'000);
    until_it_works([&] { step.run(); });
  }
  CHECK(until_it_works([&] { return result.latest().value; }) == 12);
  CHECK(missed > 0);
}

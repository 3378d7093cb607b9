// The process has one watcher, and other threads run their steps while it is attached.
#include <atomic>
#include <semaphore>
#include <thread>
#include <utility>

#include "library/counting_rig.hpp"
#include "library/kernels.hpp"
#include "record/watch.hpp"
#include "support/catch.hpp"

TEST_CASE("the work of another thread's step is no hazard of this one") {
  CountingRig evaluator;
  std::binary_semaphore began{0};
  std::binary_semaphore may_launch{0};
  std::binary_semaphore launched{0};
  bool is_beside = false;
  const auto evaluate = [&](sg::Frame& f) {
    if (!is_beside) return f.launch(kernel::add, 1, 1, evaluator.total, 1);
    began.release();
    may_launch.acquire();
    f.launch(kernel::add, 1, 1, evaluator.total, 1);
    launched.release();
  };
  sg::Step evaluation{evaluator.gpu, evaluate,
                      in_mode(GENERATE(sg::Mode::eager, sg::Mode::recapture))};
  run(evaluation, 5);
  CountingRig rig;
  const auto train = [&](sg::Frame& f) {
    f.launch(kernel::add, 1, 1, rig.total, 1);
    if (!std::exchange(is_beside, false)) return;
    may_launch.release();
    launched.acquire();
  };
  sg::StepOptions options = in_mode(sg::Mode::replay, 0);
  collect_warnings(options, rig.warnings);
  sg::Step step{rig.gpu, train, options};

  is_beside = true;
  std::thread thread{[&] { evaluation.run(); }};
  began.acquire();  // So the watch misses the start of that iteration.
  CHECK_NOTHROW(step.run());
  thread.join();
  CHECK(scalar(evaluator.gpu, evaluator.total) == 6);
  CAPTURE(rig.warnings);
  CHECK(rig.warnings.empty());
}

TEST_CASE("the watcher attaches 100 times while another thread replays", "[alone]") {
  CountingRig trainer;
  sg::Step training = trainer.make([](sg::Frame&) {});
  run(training, 4);
  std::atomic<bool> done{false};
  std::thread thread{[&] {
    while (!done && training.state().iteration < 1 << 23) training.run();
  }};
  CountingRig rig;
  sg::Step step = rig.make([](sg::Frame&) {}, 0);
  for (int i = 0; i < 100; ++i) {
    CHECK_NOTHROW(step.run());
    step.reset();
  }
  done = true;
  thread.join();
  CHECK(scalar(rig.gpu, rig.total) == 100);
  CHECK(scalar(trainer.gpu, trainer.total) == static_cast<float>(training.state().iteration));
  CAPTURE(rig.warnings);
  CHECK(rig.warnings.empty());
}

TEST_CASE("checked steps lose no more memory than ending CUPTI does, and that loss stops",
          "[alone][cupti]") {
  CountingRig rig;
  const auto lost_in = [&](int times, const auto& action) {
    rig.gpu.synchronize();
    const std::int64_t before = free_device_bytes();
    for (int i = 0; i < times; ++i) action();
    return before - free_device_bytes();
  };
  const auto cycle = [&] {
    sg::Step step = rig.make([](sg::Frame&) {});
    run(step, 5);
  };
  const auto watch = [] { REQUIRE(sg::record::Watch{}.attached()); };
  cycle();
  const std::int64_t by_steps = lost_in(20, cycle);
  const std::int64_t by_watches = lost_in(3 * 20, watch);  // Two warm-ups and the capture.
  WARN(by_steps / mebibyte << " MiB for 20 steps, and " << by_watches / mebibyte
                           << " for their watches alone");
  CHECK(by_steps <= by_watches + 8 * mebibyte);
  lost_in(sg::record::most_ends, watch);
  CHECK(lost_in(20, cycle) <= 2 * mebibyte);
  CHECK(rig.warnings.empty());
}

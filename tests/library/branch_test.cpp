#include <cmath>

#include "library/kernels.hpp"
#include "library/thrown.hpp"

namespace {

/// Nested branches, a loop, forks, temporaries and random numbers.
std::vector<float> run_tangle(sg::Mode mode) {
  sg::Context gpu;
  const auto totals = gpu.zeros<float>({4, 1});
  const auto add_noise = [&](sg::Frame& f, int index) {
    const auto noise = f.empty<float>({1000});
    sg::uniform(f, noise, f.random());
    f.launch(kernel::add_scaled, 1, 1, totals[index], sg::sum(f, noise), nullptr);
  };
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  f.run_if(
                      every(f, 2),
                      [&] {
                        add_noise(f, 0);
                        f.run_if(every(f, 3), [&] { add_noise(f, 1); });
                      },
                      [&] { f.fork().launch(kernel::add, 1, 1, totals[1], 1000.F); });
                  const auto left = f.empty<int>({1});
                  sg::cast(f, left, f.iteration());
                  f.run_while(left, [&] {
                    f.launch(kernel::add_scaled, 1, 1, totals[2], f.full<float>({1}, 1), nullptr);
                    f.launch(kernel::count_down, 1, 1, left);
                  });
                  add_noise(f, 3);
                },
                strictly(mode)};
  run(step, 24);
  step.audit();
  step.verify();
  CHECK(step.stats().replays == (mode == sg::Mode::eager ? 0 : 21));
  return gpu.download(totals);
}

}  // namespace

TEST_CASE("branches and loops give the same results in every mode") {
  const std::vector<float> eager = run_tangle(sg::Mode::eager);
  CHECK(eager[0] == Approx(13 * 500).epsilon(0.05));
  CHECK(eager[1] == Approx(12 * 1000 + 5 * 500).epsilon(0.05));
  CHECK(eager[2] == 24 * 25 / 2.F);
  CHECK(run_tangle(sg::Mode::replay) == eager);
  CHECK(run_tangle(sg::Mode::recapture) == eager);
}

TEST_CASE("a NaN skips exactly its update with no synchronization", "[cupti]") {
  sg::Context gpu;
  const auto weight = gpu.zeros<float>({1});
  sg::Input<float> grad{gpu, {1}};
  sg::Output<float> seen{gpu};
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  f.run_if(sg::all_finite(f, grad.tensor()),
                           [&] { f.launch(kernel::add_scaled, 1, 1, weight, grad, nullptr); });
                  sg::copy(f, seen.tensor(), weight);
                },
                strictly()};
  const auto iterate = [&](int from, int to) {
    for (int i = from; i < to; ++i) {
      grad.set({i == 30 ? NAN : 1.F});
      step.run();
    }
  };
  iterate(0, 4);
  sg::forbid_sync([&] { iterate(4, 60); });
  const auto results = seen.flush();
  CHECK(results.size() == 60);
  for (const auto [at, value] : results) CHECK(value == at + (at < 30 ? 1 : 0));
}

TEST_CASE("an arm that warm-up never took is planned and audited") {
  sg::Context gpu;
  const auto flag = gpu.zeros<int>({1});
  const auto total = gpu.zeros<float>({1});
  float value = 1;
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  f.run_if(flag, [&] {
                    const auto big = f.full<float>({4 * mebibyte}, 1);
                    f.launch(kernel::add_scaled, 1, 1, total, big[4 * mebibyte - 1], nullptr);
                    f.launch(kernel::add, 1, 1, total, value);
                  });
                },
                strictly()};
  run(step, 5);
  CHECK(step.stats().arena_bytes == 16 * mebibyte);
  sg::fill(gpu, flag, 1);
  run(step, 2);
  CHECK(scalar(gpu, total) == 4);
  value = 2;
  CHECK(thrown<sg::DriftError>([&] { step.audit(); }).hazards().at(0).rule == "frozen-value");
}

TEST_CASE("a tensor that a loop carries is not overlapped by its other temporaries") {
  sg::Context gpu;
  const auto total = gpu.zeros<float>({1});
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  const auto left = f.full<int>({1}, 3);
                  const auto is_first = f.full<int>({1}, 1);
                  const auto carried = f.empty<float>({1});  // First used inside the loop.
                  f.run_while(left, [&] {
                    f.full<float>({1}, 100);
                    f.run_if(is_first, [&] { sg::fill(f, carried, 0); });
                    sg::fill(f, is_first, 0);
                    f.launch(kernel::add, 1, 1, carried, 1.F);
                    f.launch(kernel::count_down, 1, 1, left);
                  });
                  f.launch(kernel::add_scaled, 1, 1, total, carried, nullptr);
                },
                in_mode(sg::Mode::replay, 0)};
  run(step, 4);
  CHECK(scalar(gpu, total) == 12);
}

TEST_CASE("what a branch cannot do is refused") {
  sg::Context gpu;
  const auto flag = gpu.full<int>({1}, 1);
  sg::Output<float> output{gpu};
  const sg::Break pause{[](const auto&) { return sg::Flow::proceed; }};
  const sg::Mode mode = GENERATE(sg::Mode::replay, sg::Mode::eager);
  const auto refusal = [&](const sg::Step::Body& body) {
    sg::Step step{gpu, body, unchecked(mode, 0)};
    return std::string{thrown<sg::UsageError>([&] { step.run(); }).what()};
  };
  CHECK_THAT(refusal([&](sg::Frame& f) { f.run_if(flag, [&] { output.data(); }); }),
             mentions("cannot be used inside a branch"));
  CHECK_THAT(refusal([&](sg::Frame& f) { f.run_while(flag, [&] { f.random(); }); }),
             mentions("the same numbers"));
  CHECK_THAT(refusal([&](sg::Frame& f) { f.run_if(flag, [&] { f.run_eagerly(pause); }); }),
             mentions("a Break cannot be inside a branch"));
  CHECK_THAT(refusal([&](sg::Frame& f) { f.run_if(f.zeros<int>({2}), [] {}); }),
             mentions("one element"));
  CHECK(scalar(gpu, flag) == 1);
}

TEST_CASE("a capture that breaks inside an arm is cleaned up", "[provokes-errors]") {
  sg::Context gpu;
  const auto flag = gpu.full<int>({1}, 1);
  const auto total = gpu.zeros<float>({1});
  bool synchronizes = true;
  const bool breaks_outer_capture_too = GENERATE(false, true);
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  f.run_if(flag, [&] {
                    f.launch(kernel::add, 1, 1, total, 1.F);
                    if (!synchronizes) return;
                    breaks_outer_capture_too ? cudaDeviceSynchronize()
                                             : cudaStreamSynchronize(f.stream());
                  });
                },
                in_mode(sg::Mode::replay, 0)};
  const auto error = thrown<sg::HazardError>([&] { step.run(); });
  CHECK_THAT(error.what(), mentions("host-sync"));
  CHECK(error.progress() == sg::Progress::none);
  synchronizes = false;
  run(step, 3);
  CHECK(scalar(gpu, total) == 3);
}

TEST_CASE("a first-use call in an arm that warm-up never entered is an error",
          "[provokes-errors]") {
  const bool is_nested = GENERATE(false, true);
  const bool allocates = GENERATE(false, true);
  sg::StepOptions options = GENERATE(false, true) ? unchecked() : sg::StepOptions{};
  for (int round = 0; round < 5; ++round) {
    sg::Context gpu;
    const auto flag = gpu.zeros<int>({1});
    const auto total = gpu.zeros<float>({1});
    bool is_first_use = true;
    const auto arm = [&](sg::Frame& f) {
      void* workspace = nullptr;
      if (is_first_use) allocates ? cudaMalloc(&workspace, 1024) : cudaDeviceSynchronize();
      f.launch(kernel::add, 1, 1, total, 1.F);
    };
    sg::Step step{gpu,
                  [&](sg::Frame& f) {
                    f.run_if(flag, [&] { is_nested ? f.run_if(flag, [&] { arm(f); }) : arm(f); });
                  },
                  options};
    run(step, 3);
    CHECK(thrown<sg::Error>([&] { step.run(); }).progress() == sg::Progress::none);
    is_first_use = false;
    sg::fill(gpu, flag, 1);
    run(step, 2);
    CHECK(scalar(gpu, total) == 2);
  }
}

TEST_CASE("an arm keeps its copies, memsets and packed arguments") {
  sg::Context gpu;
  const auto flag = gpu.full<int>({1}, 1);
  const auto totals = gpu.full<float>({3}, 1);
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  f.run_if(flag, [&] {
                    packed_add(totals[0].data(), 2, f.stream());
                    sg::copy(f, totals[1], totals[0]);
                    cudaMemsetAsync(totals[2].data(), 0, sizeof(float), f.stream());
                  });
                },
                in_mode(sg::Mode::replay, 0)};
  run(step, 3);
  CHECK(gpu.download(totals) == std::vector<float>{7, 7, 0});
}

TEST_CASE("work of an arm on a foreign fork from outside it is refused") {
  sg::Context gpu;
  ForeignStream side;
  const auto flag = gpu.full<int>({1}, 1);
  const auto total = gpu.zeros<float>({1});
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  side.fork_from(f.stream());
                  f.run_if(flag, [&] { raw_add(total.data(), 1, side.get()); });
                  side.join_to(f.stream());
                },
                in_mode(sg::Mode::replay, 0)};
  CHECK_THROWS_WITH(step.run(), mentions("inside a branch, but on the stream outside it"));
}

TEST_CASE("a branch adds microseconds to a replay", "[alone]") {
  sg::Context gpu;
  const auto flag = gpu.full<int>({1}, 1);
  const auto total = gpu.zeros<float>({1});
  const auto microseconds = [&](bool branches) {
    sg::Step step{gpu,
                  [&](sg::Frame& f) {
                    const auto update = [&] { f.launch(kernel::add, 1, 1, total, 1.F); };
                    for (int i = 0; i < 32; ++i) update();
                    branches ? f.run_if(flag, update) : update();
                  },
                  unchecked()};
    run(step, 10);
    gpu.synchronize();
    const auto began = std::chrono::steady_clock::now();
    run(step, 2000);
    gpu.synchronize();
    return sg::Seconds{std::chrono::steady_clock::now() - began}.count() / 2000 * 1e6;
  };
  const double cost = microseconds(true) - microseconds(false);
  WARN("a branch costs " << cost << " us");
  CHECK(cost < 100);
}

#include <algorithm>
#include <chrono>
#include <utility>

#include "library/kernels.hpp"
#include "support/catch.hpp"

TEST_CASE("recapture with host counters is no slower than eager", "[alone]") {
  const int kernels = GENERATE(16, 128, 512);
  const bool temporaries = GENERATE(false, true);
  sg::Context gpu;
  struct Contender {
    sg::Tensor<float> values;
    sg::Step step;
    std::vector<double> microseconds{};
  };
  const auto make = [&](sg::Mode mode) {
    const auto values = gpu.zeros<float>({4096});
    const auto body = [=, count = 0](sg::Frame& f) mutable {
      const auto amount = static_cast<float>(++count);
      for (int i = 0; i < kernels; ++i) {
        if (temporaries && i % 2 == 0) {
          f.full<float>({4096}, amount);
        } else {
          f.launch(kernel::add, 16, 256, values, amount);
        }
      }
    };
    return Contender{values, {gpu, body, in_mode(mode)}};
  };
  Contender eager = make(sg::Mode::eager);
  Contender recapture = make(sg::Mode::recapture);
  for (int round = 0; round < 9; ++round) {
    for (Contender* contender : {&eager, &recapture}) {
      const auto began = std::chrono::steady_clock::now();
      run(contender->step, 20);
      gpu.synchronize();
      const std::chrono::duration<double, std::micro> time =
          std::chrono::steady_clock::now() - began;
      contender->microseconds.push_back(time.count() / 20);
    }
  }
  std::ranges::sort(eager.microseconds);
  std::ranges::sort(recapture.microseconds);
  WARN(kernels << " kernels" << (temporaries ? " with temporaries" : "") << ": eager "
               << eager.microseconds[4] << " us, recapture " << recapture.microseconds[4] << " us");
  CHECK(gpu.download(recapture.values) == gpu.download(eager.values));
  CHECK(recapture.microseconds[4] <= eager.microseconds[4]);
}

TEST_CASE("capture and analysis take about linear time up to 100000 nodes", "[alone]") {
  const auto capture_seconds = [](int nodes) {
    sg::Context gpu;
    const auto rows = gpu.zeros<float>({8, 1});
    const auto body = [&](sg::Frame& f) {
      for (int i = 0; i < nodes / 4; ++i) {
        const auto row = rows[i % 8];
        f.section(i % 2 == 0 ? "even" : "odd");
        f.launch(kernel::add_scaled, 1, 1, row, f.full<float>({1}, 1), nullptr);
        f.call({}, {row}, [&](cudaStream_t stream) { raw_add(row.data(), 1, stream); });
        f.launch(kernel::add, 1, 1, row, 1);
      }
    };
    sg::StepOptions options = strictly();
    options.reordering.enabled = true;
    sg::Step step{gpu, body, options};
    run(step, options.warm_up);
    gpu.synchronize();
    const auto began = std::chrono::steady_clock::now();
    step.run();
    const sg::Seconds time = std::chrono::steady_clock::now() - began;
    CHECK(std::cmp_equal(step.stats().nodes, nodes + 2));
    CHECK(step.stats().replays == 1);
    const double instantiation = step.stats().instantiate_seconds;
    WARN(nodes << " nodes: " << time.count() - instantiation << " s, and CUDA instantiates them in "
               << instantiation << " s");
    return time.count() - instantiation;
  };
  const double small = capture_seconds(10'000);
  const double large = capture_seconds(100'000);
  CHECK(large < 15 * small);
}

// A reordered graph and its chain, racing in real steps.
#include <cuda_runtime.h>

#include <chrono>
#include <optional>

#include "library/kernels.hpp"
#include "support/catch.hpp"

namespace {

sg::StepOptions racing() {
  sg::StepOptions options = strictly();
  options.reordering.enabled = true;
  return options;
}

/// Four independent kernels of 100 us each.
void side_by_side(sg::Frame& f, const sg::Tensor<int>& rows) {
  for (int i = 0; i < 4; ++i) f.launch(kernel::mix_early, 1, 1, rows[i], rows[4], 1, 100);
}

/// What `side_by_side` leaves in its rows.
int mixed(std::int64_t iterations) {
  unsigned value = 0;
  for (std::int64_t i = 0; i < iterations; ++i) value = 3 * value + 1;
  return static_cast<int>(value);
}

void finish_race(sg::Context& gpu, sg::Step& step) {
  run(step, 40);
  gpu.synchronize();
}

}  // namespace

TEST_CASE("a reordered graph that is faster is kept", "[alone]") {
  enum class With { nothing, branch, pause };
  const With with = GENERATE(With::nothing, With::branch, With::pause);
  sg::Context gpu;
  const auto rows = gpu.zeros<int>({5, 1});
  const auto branches = gpu.zeros<float>({1});
  const sg::Break pause{[](const sg::Break::Arguments&) { return sg::Flow::proceed; }};
  const auto body = [&](sg::Frame& f) {
    side_by_side(f, rows);
    if (with == With::pause) f.run_eagerly(pause);
    if (with != With::branch) return;
    f.run_if(every(f, 1), [&] { f.launch(kernel::add, 1, 1, branches, 1.F); });
  };
  sg::Step step{gpu, body, racing()};
  run(step, 4);
  CHECK(step.stats().kept == sg::GraphOrder::undecided);
  finish_race(gpu, step);
  const sg::StepStats stats = step.stats();
  CHECK(stats.kept == sg::GraphOrder::reordered);
  CHECK(std::abs(stats.chain_seconds - 400e-6) < 60e-6);
  CHECK(stats.reordered_seconds < 250e-6);
  step.audit();
  run(step, 2);
  CHECK(gpu.download(rows)[3] == mixed(46));
  CHECK(scalar(gpu, branches) == (with == With::branch ? 46 : 0));
}

TEST_CASE("a graph that CUDA instantiates only once replays without a race") {
  sg::Context gpu;
  const auto rows = gpu.zeros<int>({5, 1});
  const auto count = gpu.zeros<float>({1});
  const auto body = [&](sg::Frame& f) {
    side_by_side(f, rows);
    cudaStreamCaptureStatus status{};
    cudaStreamIsCapturing(f.stream(), &status);
    cudaLaunchAttribute updatable{};
    updatable.id = cudaLaunchAttributeDeviceUpdatableKernelNode;
    updatable.val.deviceUpdatableKernelNode.deviceUpdatable = 1;
    const unsigned attributes = status == cudaStreamCaptureStatusActive ? 1 : 0;
    const cudaLaunchConfig_t launch{1, 1, 0, f.stream(), &updatable, attributes};
    REQUIRE(cudaLaunchKernelEx(&launch, kernel::add, count.data(), 1.F) == cudaSuccess);
  };
  sg::StepOptions options = racing();
  options.validation.enabled = false;
  sg::Step step{gpu, body, options};
  finish_race(gpu, step);
  CHECK(step.stats().kept == sg::GraphOrder::reordered);
  CHECK(step.stats().chain_seconds == 0);
  CHECK(step.stats().replays >= 36);
  CHECK(gpu.download(rows)[3] == mixed(40));
  CHECK(scalar(gpu, count) == 40);
}

TEST_CASE("a chain that is faster is kept, and is still verified and audited", "[alone]") {
  sg::Context gpu;
  const auto rows = gpu.zeros<int>({2, 1});
  const auto running = gpu.zeros<int>({1});
  int salt = 1;
  const auto body = [&](sg::Frame& f) {
    for (int i = 0; i < 2; ++i) f.launch(kernel::slow_in_company, 1, 1, rows[i], running, salt);
  };
  sg::StepOptions options = racing();
  options.validation.on_drift = sg::OnDrift::recapture;
  std::vector<std::string> warnings;
  collect_warnings(options, warnings);
  sg::Step step{gpu, body, options};
  finish_race(gpu, step);
  CHECK(step.stats().kept == sg::GraphOrder::chain);
  CHECK(step.stats().reordered_seconds > 2 * step.stats().chain_seconds);
  step.audit();
  step.verify();
  step.profile();
  step.run();
  CHECK(step.stats().kept == sg::GraphOrder::chain);
  CHECK(warnings.empty());
  salt = 100;
  step.audit();
  run(step, 2);
  CHECK(step.mode() == sg::Mode::recapture);
  CHECK(step.stats().chain_seconds == 0);
  CHECK(gpu.download(rows) == std::vector{243, 243});
}

TEST_CASE("a race never makes the host wait", "[alone]") {
  sg::Context gpu;
  const auto rows = gpu.zeros<int>({5, 1});
  sg::Step step{gpu, [&](sg::Frame& f) { side_by_side(f, rows); }, racing()};
  const auto run_held_up = [&](int times) {
    Gate gate{gpu};
    const auto began = std::chrono::steady_clock::now();
    run(step, times);
    step.audit();
    CHECK(std::chrono::steady_clock::now() - began < std::chrono::seconds{2});
  };
  run(step, 4);
  run_held_up(50);
  gpu.synchronize();
  CHECK(step.stats().kept == sg::GraphOrder::reordered);
  run_held_up(5);  // Its audit destroys the loser.
  CHECK(gpu.download(rows)[0] == mixed(59));
}

TEST_CASE("a race keeps its times while other steps and hooks come between", "[alone]") {
  sg::Context gpu;
  const auto rows = gpu.zeros<int>({5, 1});
  std::optional<sg::Step> step;
  sg::StepOptions options = racing();
  options.hooks.before_replay = [&] { step->stats(); };
  step.emplace(gpu, [&](sg::Frame& f) { side_by_side(f, rows); }, options);
  sg::Step other{gpu, [](sg::Frame& f) { f.launch(kernel::sleep, 1, 1, 1); }};
  for (int i = 0; i < 20; ++i) {
    step->run();
    run(other, 70);
  }
  CHECK(step->stats().kept == sg::GraphOrder::reordered);
  CHECK(std::abs(step->stats().chain_seconds - 400e-6) < 60e-6);
}

TEST_CASE("there is no race if it is turned off, a hook sees the graph, or no edge changed") {
  const int why = GENERATE(0, 1, 2);
  sg::Context gpu;
  const auto rows = gpu.zeros<float>({2, 1});
  sg::StepOptions options = racing();
  options.reordering.keeps_faster = why != 0;
  if (why == 1) options.hooks.after_capture = [](cudaGraph_t) {};
  const auto body = [&](sg::Frame& f) {
    for (const int row : {0, why == 2 ? 0 : 1}) f.launch(kernel::add, 1, 1, rows[row], 1.F);
  };
  sg::Step step{gpu, body, options};
  finish_race(gpu, step);
  CHECK(step.stats().kept == (why == 2 ? sg::GraphOrder::chain : sg::GraphOrder::reordered));
  CHECK(step.stats().chain_seconds == 0);
}

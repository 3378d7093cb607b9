#include "ratios.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <random>
#include <stepgraph/stepgraph.hpp>

#include "cuda/handles.hpp"
#include "plan/placement.hpp"

namespace bench {
namespace {

namespace sg = stepgraph;

__global__ void count_up(int* counter) { ++*counter; }

__global__ void stay_busy(long long cycles) {
  for (const long long began = clock64(); clock64() - began < cycles;) {
  }
}

template <class Work>
double seconds_of(const Work& work) {
  const auto began = std::chrono::steady_clock::now();
  work();
  return sg::Seconds{std::chrono::steady_clock::now() - began}.count();
}

template <class Measure>
double median_of_three(const Measure& measure) {
  std::array times{measure(), measure(), measure()};
  std::ranges::sort(times);
  return times[1];
}

double bare_copy_seconds(sg::Context& gpu, const sg::AnyTensor& tensor, bool uploads) {
  const sg::cuda::Pinned host = sg::cuda::make_pinned(tensor.bytes());
  const auto copy = [&] {
    sg::cuda::check(
        cudaMemcpyAsync(uploads ? tensor.data() : host.get(), uploads ? host.get() : tensor.data(),
                        tensor.bytes(), cudaMemcpyDefault, gpu.stream()),
        "copy");
    gpu.synchronize();
  };
  return median_of_three([&] { return seconds_of(copy); });
}

void add_pauses(std::vector<Ratio>& ratios) {
  sg::Context gpu;
  const auto tensor = gpu.zeros<std::uint8_t>({std::int64_t{8} << 30U}, {"model", "big"});
  const double down = bare_copy_seconds(gpu, tensor, false);
  const double up = bare_copy_seconds(gpu, tensor, true);
  const auto cycle = [&](sg::Contents contents) {
    return std::array{seconds_of([&] { gpu.pause("big", contents); }),
                      seconds_of([&] { gpu.resume("big"); })};
  };
  const auto kept = [&](int half) {
    return median_of_three([&] { return cycle(sg::Contents::keep).at(half); });
  };
  ratios.push_back({"a first pause of 8 GiB", "a bare copy", cycle(sg::Contents::keep)[0], down});
  ratios.push_back({"a pause of 8 GiB", "a bare copy", kept(0), down});
  ratios.push_back({"a resume of 8 GiB", "a bare copy", kept(1), up});
  const auto dropped = cycle(sg::Contents::drop);
  ratios.push_back({"both without a backup", "a bare copy", dropped[0] + dropped[1], up});
}

Ratio planning(std::int64_t count) {
  std::mt19937 random{static_cast<unsigned>(count)};
  std::vector<sg::plan::Lifetime> blocks;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t length = random() % (i % 16 == 0 ? count / 4 : 30);
    blocks.push_back({256 * (1 + random() % 1000), i, i + 1 + length});
  }
  const auto sort_copy = [&] {
    std::vector copy = blocks;
    return seconds_of([&] { std::ranges::sort(copy, {}, &sg::plan::Lifetime::bytes); });
  };
  return {"planning 100,000 blocks", "sorting them",
          median_of_three([&] { return seconds_of([&] { sg::plan::place(blocks); }); }),
          median_of_three(sort_copy)};
}

double deadline_seconds(double deadline) {
  sg::ContextOptions options;
  options.deadline = sg::Seconds{deadline};
  sg::Context gpu{options};
  gpu.launch(stay_busy, 1, 1, 1'500'000'000LL);
  return seconds_of([&] {
    try {
      gpu.synchronize();
    } catch (const sg::DeadlineError&) {
      return;
    }
    throw sg::Error{"a stalled kernel met its deadline"};
  });
}

/// The run that captures, checks and instantiates 100,000 nodes.
double capture_seconds(int branches) {
  constexpr int nodes = 100'000;
  sg::Context gpu;
  const auto counter = gpu.full<int>({1}, 1);
  sg::Step step{gpu, [&](sg::Frame& f) {
                  const auto work = [&] { f.launch(count_up, 1, 1, counter); };
                  for (int i = 0; i < nodes; ++i) {
                    branches > 0 && i % (nodes / branches) == 0 ? f.run_if(counter, work) : work();
                  }
                }};
  for (int i = 0; i < sg::StepOptions{}.warm_up; ++i) step.run();
  gpu.synchronize();
  return seconds_of([&] { step.run(); });
}

}  // namespace

std::vector<Ratio> measure_ratios() {
  constexpr double deadline = 0.3;
  std::vector<Ratio> ratios;
  add_pauses(ratios);
  ratios.push_back(planning(100'000));
  ratios.push_back({"reporting a stall", "the deadline", deadline_seconds(deadline), deadline});
  ratios.push_back({"capturing 100,000 nodes with 1,000 branches", "none", capture_seconds(1000),
                    capture_seconds(0)});
  return ratios;
}

}  // namespace bench

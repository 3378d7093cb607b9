// What Note [Shortcuts] must not change.
#include <algorithm>
#include <array>
#include <numeric>

#include "library/kernels.hpp"
#include "support/catch.hpp"

namespace {

/// Only declared work ends without a fence.
sg::StepOptions declared() {
  sg::StepOptions options = strictly();
  options.reordering.enabled = true;
  return options;
}

}  // namespace

TEST_CASE("steps that share ports get their own data whether the host is ahead or not") {
  const int size = GENERATE(1, 1020, 1024, 2048, 4092, 4096);
  sg::Context gpu;
  const auto wrong = gpu.zeros<int>({1});
  sg::Input<int> batch{gpu, {size}};
  sg::Value<std::int64_t> number{gpu};
  const auto body = [&](sg::Frame& f) {
    f.launch(kernel::count_wrong, 1, 256, wrong, batch, size, number, f.iteration());
    f.launch(kernel::mix_early, 1, 1, f.zeros<int>({1}), wrong, 0, 20);
  };
  std::array steps{sg::Step{gpu, body, declared()}, sg::Step{gpu, body, strictly()},
                   sg::Step{gpu, body, strictly(sg::Mode::eager)}};
  std::vector<int> host(size);
  for (int i = 0; i < 900; ++i) {
    sg::Step& step = steps.at(i % 7 % 3);
    std::iota(host.begin(), host.end(), static_cast<int>(step.state().iteration));
    batch.set(host);
    number.set(step.state().iteration);
    step.run();
    if (i % 100 > 90) gpu.synchronize();
  }
  CHECK(scalar(gpu, wrong) == 0);
}

TEST_CASE("work between two iterations sees the earlier one's ports") {
  sg::Context gpu;
  const auto inside = gpu.zeros<float>({1});
  const auto between = gpu.zeros<float>({1});
  sg::Value<float> amount{gpu};
  const float* address = nullptr;
  const auto body = [&](sg::Frame& f) {
    address = amount.data();
    f.launch(kernel::sleep, 1, 1, 100);
    f.launch(kernel::add_scaled, 1, 1, inside, amount, nullptr);
  };
  sg::Step step{gpu, body, declared()};
  for (int i = 1; i <= 100; ++i) {
    amount.set(static_cast<float>(i));
    step.run();
    raw_add_from(between.data(), address, gpu.stream());
  }
  CHECK(scalar(gpu, inside) == 5050);
  CHECK(scalar(gpu, between) == 5050);
}

TEST_CASE("an Output of any size has what a slow last kernel wrote") {
  const int size = GENERATE(1, 3, 32, 33, 600);
  const int depth = GENERATE(1, 0);
  sg::Context gpu;
  const auto zeros = gpu.zeros<int>({size});
  sg::Output<int[]> output{gpu, {size}, {"output", depth}};
  const auto body = [&](sg::Frame& f) {
    f.launch(kernel::blend, 1, 32, output, size, zeros, size, 1, kernel::Blend::accumulate, 30);
  };
  sg::Step step{gpu, body, declared()};
  sg::Output<int[]> wanted{gpu, {size}};
  const auto eager_body = [&](sg::Frame& f) {
    f.launch(kernel::blend, 1, 32, wanted, size, zeros, size, 1, kernel::Blend::accumulate, 0);
  };
  sg::Step eager{gpu, eager_body, strictly(sg::Mode::eager)};
  run(step, 12);
  run(eager, 12);
  const auto results = output.flush();
  const auto references = wanted.flush();
  REQUIRE(results.size() == 12);
  for (std::size_t i = 0; i < results.size(); ++i) CHECK(results[i].value == references[i].value);
}

TEST_CASE("a body may begin and end with a cooperative kernel") {
  sg::Context gpu;
  const auto values = gpu.zeros<float>({128});
  sg::Output<float> count{gpu};
  const auto add_one = [](float* to, unsigned blocks, cudaStream_t stream) {
    float one = 1;
    std::array<void*, 2> arguments{static_cast<void*>(&to), &one};
    REQUIRE(cudaLaunchCooperativeKernel(reinterpret_cast<const void*>(kernel::add), blocks, 1,
                                        arguments.data(), 0, stream) == cudaSuccess);
  };
  const auto body = [&](sg::Frame& f) {
    add_one(values.data(), 128, f.stream());
    add_one(count.data(), 1, f.stream());
  };
  sg::Step step{gpu, body, strictly()};
  run(step, 30);
  CHECK(count.latest().value == 30);
  CHECK(scalar(gpu, values) == 30);
}

TEST_CASE("a result that is read the moment it ends is whole") {
  using Odd = std::array<std::uint8_t, 127>;
  sg::Context gpu;
  sg::Value<Odd> sent{gpu};
  sg::Output<Odd> echoed{gpu, {"echoed", 1}};
  const auto body = [&](sg::Frame& f) {
    f.call({sent}, {echoed}, [&](cudaStream_t stream) {
      cudaMemcpyAsync(echoed.data(), sent.data(), sizeof(Odd), cudaMemcpyDefault, stream);
    });
  };
  sg::Step step{gpu, body, declared()};
  int wrong = 0;
  for (int i = 0; i < 200; ++i) {
    Odd value{};
    std::iota(value.begin(), value.end(), static_cast<std::uint8_t>(i));
    sent.set(value);
    step.run();
    wrong += echoed.latest().value == value ? 0 : 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("what a body writes to pinned memory is there when its Output is") {
  sg::Context gpu;
  float* host = nullptr;
  REQUIRE(cudaMallocHost(reinterpret_cast<void**>(&host), 1024 * sizeof(float)) == cudaSuccess);
  const std::shared_ptr<void> owner{host, cudaFreeHost};
  std::fill_n(host, 1024, 0.F);
  const auto pinned = gpu.view(host, {1024});
  sg::Output<float> count{gpu};
  const auto body = [&](sg::Frame& f) {
    f.launch(kernel::add, 1, 1, count, 1.F);
    f.launch(kernel::add, 1, 1024, pinned, 1.F);
  };
  sg::Step step{gpu, body, declared()};
  std::ptrdiff_t right = 0;
  for (int i = 0; i < 200; ++i) {
    step.run();
    const float wanted = count.latest().value;
    right += std::count(host, host + 1024, wanted);
  }
  CHECK(right == 200 * 1024L);
}

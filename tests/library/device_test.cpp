#include <thread>

#include "cuda/driver.hpp"
#include "library/kernels.hpp"
#include "support/catch.hpp"

namespace {

CUcontext current_context() {
  CUcontext context = nullptr;
  sg::cuda::driver().current_context(&context);
  return context;
}

/// Makes, uses and destroys one of everything, and counts the calls that changed the context.
std::pair<float, int> use_everything() {
  CUcontext before = current_context();
  int changes = 0;
  const auto look = [&] { changes += current_context() != before ? 1 : 0; };
  float result = 0;
  {
    sg::Context gpu;
    const auto total = gpu.zeros<float>({1});
    sg::Input<float> input{gpu, {10'000}};
    sg::Output<float> output{gpu};
    look();
    sg::Step step{gpu, [&](sg::Frame& f) {
                    f.fork().launch(kernel::add_scaled, 1, 1, total, input, nullptr);
                    raw_add(total.data(), 1, f.stream());
                    sg::copy(f, output.tensor(), total);
                  }};
    for (int i = 0; i < 6; ++i) {
      input.set_padded(std::vector{2.F});
      step.run();
      gpu.pause(sg::default_tag);
      gpu.resume(sg::default_tag);
      look();
    }
    result = output.latest().value + scalar(gpu, sg::sum(gpu, total));
  }
  look();
  return {result, changes};
}

}  // namespace

TEST_CASE("a thread with no CUDA context is left with none") {
  std::pair<float, int> outcome;
  std::thread{[&] { outcome = use_everything(); }}.join();
  CHECK(outcome == std::pair{36.F, 0});
}

// A second context on the same GPU stands in for another device: streams, events and kernels do
// not cross between contexts either.
TEST_CASE("calls run in their own context and restore the thread's") {
  CUcontext other = nullptr;
  REQUIRE(driver_function<CUresult (*)(CUcontext*, unsigned, CUdevice)>("cuCtxCreate")(
              &other, 0, 0) == CUDA_SUCCESS);
  REQUIRE(current_context() == other);
  CHECK(use_everything() == std::pair{36.F, 0});
  driver_function<CUresult (*)(CUcontext)>("cuCtxDestroy")(other);
}

TEST_CASE("a GPU that is not there is named") {
  CHECK_THROWS_WITH(sg::Context{99}, mentions("there is no GPU 99"));
  CHECK_THROWS_AS(sg::Context{-1}, sg::UsageError);
}

TEST_CASE("a driver that is too old is named with the one that is needed") {
  const sg::Context gpu;
  CHECK_NOTHROW(sg::cuda::require_driver(12040, "this"));
  CHECK_THROWS_WITH(sg::cuda::require_driver(99010, "this"),
                    mentions("driver for CUDA 99.1 or later, and found one for CUDA 1"));
}

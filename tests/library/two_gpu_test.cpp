#include <cstdio>
#include <cstdlib>

#include "cuda/driver.hpp"
#include "library/kernels.hpp"
#include "library/thrown.hpp"

TEST_CASE("a step runs on its own GPU and reports another's memory") {
  if (sg::cuda::device_count() < 2) {
    std::puts("skipped: it needs two GPUs");
    std::exit(77);
  }
  REQUIRE(cudaSetDevice(0) == cudaSuccess);
  void* on_first = nullptr;
  REQUIRE(cudaMalloc(&on_first, 4) == cudaSuccess);
  sg::Context gpu{1};
  const auto total = gpu.zeros<float>({1});
  float* target = total.data();
  sg::Step step{gpu, [&](sg::Frame& f) { raw_add(target, 1, f.stream()); },
                in_mode(sg::Mode::replay, 0)};
  run(step, 3);
  CHECK(scalar(gpu, total) == 3);
  int current = -1;
  cudaGetDevice(&current);
  CHECK(current == 0);

  target = static_cast<float*>(on_first);
  step.reset();
  CHECK(thrown<sg::HazardError>([&] { step.run(); }).hazards().at(0).rule == "wrong-device");
  cudaFree(on_first);
}

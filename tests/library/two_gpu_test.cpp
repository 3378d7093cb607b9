#include <cstdio>
#include <cstdlib>
#include <stepgraph/peers.hpp>

#include "cuda/driver.hpp"
#include "library/kernels.hpp"
#include "library/thrown.hpp"

namespace {

void skip_unless(bool is_met, const char* need) {
  if (is_met) return;
  std::printf("skipped: it needs %s\n", need);
  std::exit(77);
}

}  // namespace

TEST_CASE("a step runs on its own GPU and reports another's memory") {
  skip_unless(sg::cuda::device_count() >= 2, "two GPUs");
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

TEST_CASE("a step uses opened and imported memory of another GPU") {
  skip_unless(sg::cuda::device_count() >= 2, "two GPUs");
  int has_access = 0;
  REQUIRE(cudaDeviceCanAccessPeer(&has_access, 1, 0) == cudaSuccess);
  skip_unless(has_access != 0, "peer access");
  sg::Context owner{0};
  sg::Context gpu{1};
  const auto earlier = owner.zeros<float>({1}, {"earlier", "open"});
  sg::open_to_device(owner, "open", 1);
  const auto later =
      owner.zeros<float>({mebibyte}, {"later", "open"}).slice(mebibyte - 1, mebibyte);
  const auto shared = sg::shareable_zeros<float>(owner, {1});
  const auto imported = sg::import_tensor<float>(gpu, sg::export_tensor(owner, shared));
  const auto body = [&](sg::Frame& f) {
    for (const auto& tensor : {earlier, later, imported}) f.launch(kernel::add, 1, 1, tensor, 1);
  };
  sg::Step step{gpu, body, strictly()};
  run(step, 10);
  step.audit();
  gpu.synchronize();
  for (const auto& tensor : {earlier, later, shared}) CHECK(scalar(owner, tensor) == 10);
  CHECK_THROWS_WITH(owner.pause("open"), mentions("it is open to GPU 1"));
}

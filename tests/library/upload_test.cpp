// Host memory that a body hands to the device. A slow kernel keeps the device behind the host.
#include <thread>

#include "cuda/handles.hpp"
#include "library/kernels.hpp"
#include "library/thrown.hpp"

namespace {

constexpr int runs = 12;

struct UploadRig {
  /// `upload(f, value)` must put the value into `table`. It is called twice in each iteration.
  template <class Upload>
  float total_of(const sg::StepOptions& options, const Upload& upload) {
    sg::Step step{gpu,
                  [&](sg::Frame& f) {
                    f.launch(kernel::sleep, 1, 1, 2000);
                    for (int i = 0; i < 2; ++i) {
                      upload(f, static_cast<float>(++count));
                      f.launch(kernel::add_scaled, 1, 1, total, table[1], nullptr);
                    }
                  },
                  options};
    run(step, runs);
    return scalar(gpu, total);
  }

  sg::Context gpu;
  sg::Tensor<float> total = gpu.zeros<float>({1});
  sg::Tensor<float> table = gpu.zeros<float>({2});
  int count = 0;
};

constexpr float wanted = runs * (2 * runs + 1);

}  // namespace

TEST_CASE("Frame::upload takes its bytes at the call wherever the body runs") {
  UploadRig rig;
  const auto upload = [&](sg::Frame& f, float value) {
    f.upload(rig.table, std::vector{0.F, value});
  };
  SECTION("in eager and recapture mode") {
    CHECK(rig.total_of(strictly(GENERATE(sg::Mode::recapture, sg::Mode::eager)), upload) == wanted);
  }
  SECTION("and is refused in replay mode") {
    const auto error = thrown<sg::HazardError>([&] { rig.total_of(strictly(), upload); });
    CHECK(error.hazards().at(0).rule == "host-buffer");
    CHECK(error.progress() == sg::Progress::none);
  }
}

TEST_CASE("a pageable upload in recapture mode takes its bytes at the call", "[cupti]") {
  UploadRig rig;
  const bool is_pitched = GENERATE(false, true);
  const auto upload = [&](sg::Frame& f, float value) {
    const std::vector gone{0.F, is_pitched ? 0 : value, value};
    constexpr std::size_t size = sizeof value;
    is_pitched
        ? cudaMemcpy2DAsync(rig.table.data(), size, gone.data(), 2 * size, size, 2,
                            cudaMemcpyHostToDevice, f.stream())
        : cudaMemcpyAsync(rig.table.data(), gone.data(), 2 * size, cudaMemcpyDefault, f.stream());
  };
  const auto mode = sg::Mode::recapture;
  CHECK(rig.total_of(GENERATE(false, true) ? strictly(mode) : unchecked(mode), upload) == wanted);
}

TEST_CASE("a pinned upload in recapture mode is safe from the body's next write", "[cupti]") {
  UploadRig rig;
  const sg::cuda::Pinned memory = sg::cuda::make_pinned(sizeof(float));
  auto* pinned = reinterpret_cast<float*>(memory.get());
  sg::StepOptions options = strictly(sg::Mode::recapture);
  options.warm_up = 0;  // Eager iterations would race.
  const auto upload = [&](sg::Frame& f, float value) {
    *pinned = value;
    cudaMemcpyAsync(rig.table[1].data(), pinned, sizeof value, cudaMemcpyDefault, f.stream());
  };
  CHECK(rig.total_of(options, upload) == wanted);
}

TEST_CASE("pinned memory that the device writes is read in place in recapture mode") {
  UploadRig rig;
  const sg::cuda::Pinned memory = sg::cuda::make_pinned(sizeof(float));
  const auto through_host = [&](sg::Frame& f, float value) {
    const auto source = f.full<float>({1}, value);
    cudaMemcpyAsync(memory.get(), source.data(), sizeof value, cudaMemcpyDefault, f.stream());
    cudaMemcpyAsync(rig.table[1].data(), memory.get(), sizeof value, cudaMemcpyDefault, f.stream());
  };
  CHECK(rig.total_of(strictly(sg::Mode::recapture), through_host) == wanted);
}

TEST_CASE("a pinned upload in recapture mode sees what earlier work is still writing") {
  UploadRig rig;
  const sg::cuda::Pinned memory = sg::cuda::make_pinned(sizeof(float));
  sg::Step step{rig.gpu,
                [&](sg::Frame& f) {
                  cudaMemcpyAsync(rig.total.data(), memory.get(), sizeof(float), cudaMemcpyDefault,
                                  f.stream());
                  std::this_thread::sleep_for(std::chrono::milliseconds{10});
                },
                strictly(sg::Mode::recapture)};
  for (int i = 1; i < 8; ++i) {
    rig.gpu.launch(kernel::sleep, 1, 1, 5000);
    sg::fill(rig.gpu, rig.gpu.view(reinterpret_cast<float*>(memory.get()), {1}), i);
    step.run();
    CHECK(scalar(rig.gpu, rig.total) == i);
  }
}

TEST_CASE("an owner that holds a tensor does not keep its Context for ever") {
  std::weak_ptr<void> owner;
  {
    sg::Context gpu;
    const auto held = std::make_shared<sg::Tensor<float>>(gpu.zeros<float>({1}));
    gpu.launch(kernel::sleep, 1, 1, 20'000);
    sg::fill(gpu, gpu.view(held->data(), {1}, "", held), 1);
    owner = held;
  }
  CHECK(owner.expired());
}

TEST_CASE("a pageable upload that starts late is refused once, and then works", "[cupti]") {
  sg::Context gpu;
  const auto table = gpu.zeros<float>({1});
  float value = 0;
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  const float copy = value;
                  sg::fill(f, table, 0);
                  if (value == 0) return;
                  cudaMemcpyAsync(table.data(), &copy, sizeof copy, cudaMemcpyDefault, f.stream());
                },
                strictly(sg::Mode::recapture)};
  run(step, 6);
  value = 5;
  CHECK(thrown<sg::HazardError>([&] { step.run(); }).progress() == sg::Progress::none);
  step.run();
  CHECK(scalar(gpu, table) == 5);
}

TEST_CASE("a view's owner stays until the work that reads it has ended") {
  const int mode = GENERATE(1, 2, 3);  // The last is no step at all.
  sg::Context gpu;
  const auto total = gpu.zeros<float>({1});
  const sg::cuda::Pinned memory = sg::cuda::make_pinned(runs * sizeof(float));
  auto* batch = reinterpret_cast<float*>(memory.get());
  int recycled = 0;
  const auto read_next = [&](sg::Queue& queue) {
    *batch = 1;
    const std::shared_ptr<float> owner{batch++, [&](float* used) { *used = 1000, ++recycled; }};
    queue.launch(kernel::sleep, 1, 1, 3000);
    queue.launch(kernel::add_scaled, 1, 1, total, queue.view(owner.get(), {1}, "", owner), nullptr);
  };
  {
    sg::Step step{gpu, read_next, in_mode(static_cast<sg::Mode>(mode % 3))};
    for (int i = 0; i < runs; ++i) mode == 3 ? read_next(gpu) : step.run();
  }
  CHECK(scalar(gpu, total) == runs);
  CHECK(recycled == runs);
}

TEST_CASE("another Context's tensor keeps its memory until the work that reads it has ended") {
  sg::Context home;
  sg::Context gpu;
  const auto total = gpu.zeros<float>({1});
  auto guest = home.full<float>({1}, 1);
  home.synchronize();
  gpu.launch(kernel::sleep, 1, 1, 20'000);
  gpu.launch(kernel::add_scaled, 1, 1, total, guest, nullptr);
  guest = {};
  const auto next = home.full<float>({1}, 1000);
  CHECK(scalar(gpu, total) == 1);
  CHECK(home.memory().lasting_bytes == next.bytes());
}

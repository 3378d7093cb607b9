#include <algorithm>

#include "library/kernels.hpp"
#include "library/thrown.hpp"

namespace {

struct PauseRig {
  explicit PauseRig(sg::Mode mode, const std::string& settings = "")
      : gpu{with_allocator(settings)},
        step{gpu,
             [this](sg::Frame& f) {
               f.launch(kernel::sleep, 1, 1, 50);
               sg::copy(f, grads, f.full<float>({mebibyte}, 1));
               f.launch(kernel::add_scaled, 1, 1, weights, grads, rate);
             },
             in_mode(mode)} {
    rate.set(1);
    run(step, 5);
  }

  void check_refused(const std::string& reason) {
    const auto error = thrown<sg::HazardError>([&] { step.run(); });
    CHECK(error.hazards().at(0).rule == "freed-memory");
    CHECK(error.progress() == sg::Progress::none);
    CHECK_THAT(error.what(), mentions(reason));
  }

  sg::Context gpu;
  sg::Tensor<float> weights = gpu.zeros<float>({4 * mebibyte}, {"weights", "model"});
  sg::Tensor<float> grads = gpu.zeros<float>({mebibyte}, {"grads", "scratch"});
  sg::Value<float> rate{gpu};
  sg::Step step;
};

}  // namespace

TEST_CASE("a graph replays after a pause with no new capture") {
  PauseRig rig{sg::Mode::replay};
  for (int round = 0; round < 2; ++round) {
    for (const std::string& tag : rig.gpu.tags()) rig.gpu.pause(tag);
  }
  CHECK(rig.gpu.memory().reserved_bytes == 2 * mebibyte);  // Counters and rings.
  CHECK(rig.gpu.memory().paused_bytes == 24 * mebibyte);
  CHECK_THROWS_WITH(rig.gpu.download(rig.weights), mentions("'weights' is paused"));
  CHECK_THROWS_WITH(rig.gpu.zeros<float>({1}, {"more", "model"}), mentions("is paused"));
  CHECK_THROWS_WITH(rig.gpu.pause("modle"),
                    mentions("no tag 'modle'; the tags are default, model"));
  for (const std::string& tag : rig.gpu.tags()) rig.gpu.resume(tag);
  run(rig.step, 5);
  CHECK(scalar(rig.gpu, rig.weights[0]) == 10);
  CHECK(rig.step.stats().instantiations == 1);
  CHECK(rig.step.stats().captures == 1);
}

TEST_CASE("a step over paused or dropped memory is refused before it starts") {
  PauseRig rig{EVERY_MODE};
  rig.gpu.pause(sg::temporaries_tag);
  rig.check_refused("resume tag 'temporaries'");
  rig.gpu.resume(sg::temporaries_tag);

  rig.gpu.pause("model", sg::Contents::drop);
  rig.gpu.pause("scratch", sg::Contents::drop);
  rig.check_refused("is paused");
  rig.gpu.resume("model");
  rig.gpu.resume("scratch");
  rig.check_refused("'grads' lost its contents");
  rig.gpu.declare_rewritten(rig.grads);
  rig.check_refused("'weights' lost its contents");
  CHECK_THROWS_AS(rig.gpu.download(rig.weights), sg::HazardError);
  sg::fill(rig.gpu, rig.weights.slice(0, 100), 40);
  rig.check_refused("'weights' lost its contents");
  sg::fill(rig.gpu, rig.weights.slice(100, rig.weights.size()), 0);
  rig.step.run();
  CHECK(scalar(rig.gpu, rig.weights[0]) == 41);
}

TEST_CASE("a resume that runs out of memory can be tried again") {
  PauseRig rig{sg::Mode::replay, "limit_mb:40"};
  rig.gpu.pause("model");
  auto squatter = rig.gpu.zeros<float>({6 * mebibyte}, "squatter");
  CHECK_THROWS_WITH(rig.gpu.resume("model"), mentions("'squatter' (default) 24.0 MiB"));
  rig.check_refused("is paused");
  squatter = {};
  rig.gpu.resume("model");
  rig.step.run();
  CHECK(scalar(rig.gpu, rig.weights[0]) == 6);
}

TEST_CASE("a pause of 8 GiB gives the memory back", "[alone]") {
  constexpr std::int64_t bytes = 8192 * mebibyte;
  sg::Context gpu;
  std::vector<sg::Tensor<int>> layers;
  layers.reserve(128);
  for (int i = 0; i < 128; ++i) layers.push_back(gpu.full<int>({bytes / 512}, i, {"layer", "big"}));
  gpu.synchronize();
  const std::int64_t before = free_device_bytes();
  gpu.pause("big");
  const double freed = static_cast<double>(free_device_bytes() - before) / bytes;
  gpu.resume("big");
  WARN("freed " << freed * 100 << "%");
  CHECK(freed >= 0.98);
  for (int i = 0; i < 128; ++i) {
    REQUIRE(scalar(gpu, layers[i][0]) == i);
    REQUIRE(scalar(gpu, layers[i][layers[i].size() - 1]) == i);
  }
}

TEST_CASE("1000 cycles with injected failures leak nothing", "[alone]") {
  const auto cycle = [](int number) {
    sg::Context gpu{with_allocator("limit_mb:16")};
    const auto weights = gpu.zeros<float>({mebibyte}, {"weights", "model"});
    sg::Input<float> input{gpu, {5000}};
    sg::Output<float> output{gpu};
    int mishap = -1;
    sg::Step step{gpu,
                  [&](sg::Frame& f) {
                    f.fork().launch(kernel::add_scaled, 1, 1, weights, input, nullptr);
                    f.zeros<float>({mishap == 0 ? 64 * mebibyte : 100});
                    if (mishap == 1) throw std::domain_error{"injected"};
                    if (mishap == 2) cudaStreamSynchronize(f.stream());
                    sg::copy(f, output.tensor(), weights[0]);
                  },
                  unchecked(sg::Mode::replay, 1)};
    input.set_padded(std::vector{1.F});
    step.run();
    mishap = number % 4;
    input.keep();
    if (mishap < 3) REQUIRE_THROWS_AS(step.run(), sg::Error);
    mishap = -1;
    step.run();
    gpu.pause("model");
    if (number % 3 == 0) {
      const auto squatter = gpu.empty<float>({5 * mebibyte / 2});
      REQUIRE_THROWS_AS(gpu.resume("model"), sg::OutOfMemory);
    }
    if (number % 5 == 0) return;  // Destroyed while paused.
    gpu.resume("model");
    input.keep();
    step.run();
    REQUIRE(output.latest().value == 3);
  };
  for (int i = 0; i < 60; ++i) cycle(i);
  const std::int64_t device = free_device_bytes();
  const std::int64_t host = resident_host_bytes();
  for (int i = 0; i < 1000; ++i) cycle(i);
  WARN("host memory grew by " << resident_host_bytes() - host << " bytes, device memory by "
                              << device - free_device_bytes());
  CHECK(free_device_bytes() >= device);
  CHECK(resident_host_bytes() - host < 2 * mebibyte);
}

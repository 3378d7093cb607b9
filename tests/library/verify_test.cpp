#include "library/kernels.hpp"
#include "library/thrown.hpp"

namespace {

struct VerifyRig {
  VerifyRig() {
    collect_warnings(options, warnings);
    cudaMalloc(reinterpret_cast<void**>(&mine), sizeof(float));
    cudaMemset(mine, 0, sizeof(float));
    cudaDeviceSynchronize();
  }
  VerifyRig(const VerifyRig&) = delete;
  VerifyRig& operator=(const VerifyRig&) = delete;
  ~VerifyRig() { cudaFree(mine); }

  sg::Context gpu;
  sg::Tensor<float> weights = gpu.zeros<float>({4}, "weights");
  sg::Tensor<float> bias = gpu.zeros<float>({4}, "bias");
  float* mine = nullptr;
  sg::StepOptions options = unchecked();
  std::vector<std::string> warnings;
};

}  // namespace

TEST_CASE("verify is one iteration of a sound step in any phase and mode") {
  VerifyRig rig;
  rig.options.mode = EVERY_MODE;
  const bool registered = GENERATE(false, true);
  if (registered) rig.gpu.register_memory(rig.mine, {1}, "mine");
  sg::Input<float> input{rig.gpu, {5000}};
  sg::Output<float> output{rig.gpu};
  sg::Step step{rig.gpu,
                [&](sg::Frame& f) {
                  sg::normal(f, rig.bias, f.random());
                  f.launch(kernel::add, 1, 1, input, 1);
                  const auto scale = f.full<float>({1}, 2);
                  f.fork().launch(kernel::add_scaled, 1, 1, rig.weights, input, scale);
                  raw_add(rig.mine, 1, f.stream());
                  sg::copy(f, output.tensor(), rig.weights[0]);
                },
                rig.options};
  for (int i = 0; i < 8; ++i) {
    input.set_padded(std::vector{4.F});
    i % 3 == 0 ? step.verify() : step.run();
  }
  const auto results = output.flush();
  REQUIRE(results.size() == 8);
  for (const auto [at, value] : results) CHECK(value == static_cast<float>(10 * (at + 1)));
  CHECK(scalar(rig.gpu, rig.gpu.view(rig.mine, {1})) == 8);
  CHECK(rig.warnings.size() == (registered ? 0U : 3U));
}

TEST_CASE("verify names the first tensor that differs and puts the state back") {
  VerifyRig rig;
  const auto mine = rig.gpu.register_memory(rig.mine, {1}, "mine");
  ForeignStream side;
  float amount = 1;
  std::function<void(sg::Frame&)> fault;
  std::string tensor = "bias";
  std::string detail;
  SECTION("a frozen value") {
    fault = [&](sg::Frame& f) { f.launch(kernel::add, 1, 1, rig.bias[2], amount); };
    detail = "'bias' differs in 1 of its elements: element 2 is 7 after the eager step, and 6";
  }
  SECTION("work that escapes the graph") {
    fault = [&](sg::Frame&) { raw_add(rig.mine, 1, side.get()); };
    tensor = "mine";
  }
  SECTION("a temporary that is read before it is written") {
    fault = [&](sg::Frame& f) {
      f.zeros<float>({4});
      sg::copy(f, rig.bias, f.empty<float>({4}));
    };
    detail = "nan after the eager step";
  }
  SECTION("a temporary that is used after it is freed") {
    fault = [&](sg::Frame& f) {
      const float* stale = f.full<float>({4}, 1).data();
      f.launch(kernel::add_scaled, 1, 4, rig.bias, stale, f.full<float>({1}, 3));
    };
  }
  sg::Step step{rig.gpu,
                [&](sg::Frame& f) {
                  f.launch(kernel::add, 1, 4, rig.weights, 1);
                  fault(f);
                },
                rig.options};
  run(step, 5);
  cudaDeviceSynchronize();
  const auto before = std::tuple{rig.gpu.download(rig.bias), rig.gpu.download(mine)};
  amount = 2;
  const auto error = thrown<sg::VerifyError>([&] { step.verify(); });
  CHECK(error.tensor() == tensor);
  CHECK_THAT(error.what(), mentions(detail));
  CHECK(error.progress() == sg::Progress::none);
  CHECK(scalar(rig.gpu, rig.weights) == 5);
  CHECK((std::tuple{rig.gpu.download(rig.bias), rig.gpu.download(mine)} == before));
  CHECK(step.state().iteration == 5);
}

TEST_CASE("verify reports a body that advances host state") {
  VerifyRig rig;
  int count = 0;
  sg::Step step{rig.gpu, [&](sg::Frame& f) { f.launch(kernel::add, 1, 1, rig.weights, ++count); },
                rig.options};
  const auto error = thrown<sg::VerifyError>([&] { step.verify(); });
  CHECK_THAT(error.what(), mentions("advances host state, for two captures in a row differ"));
  CHECK(error.hazards().at(0).rule == "frozen-value");
  CHECK(scalar(rig.gpu, rig.weights) == 0);
}

TEST_CASE("verify leaves scratch memory alone, and compares what is around it") {
  sg::Context gpu;
  constexpr std::int64_t bytes = 1024 * mebibyte;
  float* own = nullptr;
  cudaMalloc(reinterpret_cast<void**>(&own), bytes);
  const auto mixed = gpu.zeros<float>({3}, "mixed");
  gpu.register_scratch(own, bytes);
  gpu.register_scratch(mixed[1].data(), sizeof(float));
  CHECK_THROWS_WITH(gpu.register_scratch(mixed.data(), 4096), mentions("reach past 'mixed'"));
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  f.launch(kernel::add, 1, 3, mixed, 1);
                  raw_add(own, 1, f.stream());
                },
                strictly()};
  run(step, 5);
  step.verify();  // It would warn of an allocation that it cannot compare.
  CHECK(gpu.download(mixed) == std::vector<float>{6, 7, 6});  // The scratch was not put back.
  gpu.unregister_memory(own);
  cudaFree(own);
}

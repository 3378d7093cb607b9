#include <sys/mman.h>

#include <cstdlib>

#include "library/kernels.hpp"
#include "library/thrown.hpp"

TEST_CASE("an audit catches a change that starts at step 5000") {
  sg::Context gpu;
  const auto values = gpu.zeros<float>({64});
  std::int64_t done = 0;
  std::function<void(sg::Frame&, bool)> work;
  std::string rule = "frozen-value";
  SECTION("a scalar") {
    work = [&](sg::Frame& f, bool late) { raw_add(values.data(), late ? 2 : 1, f.stream()); };
  }
  SECTION("a packed scalar") {
    work = [&](sg::Frame& f, bool late) { packed_add(values.data(), late ? 2 : 1, f.stream()); };
  }
  SECTION("a member of a struct") {
    work = [&](sg::Frame& f, bool late) {
      f.launch(kernel::apply, 1, 1, kernel::Update{true, values.data(), late ? 0.1F : 0.3F});
    };
  }
  SECTION("a grid") {
    work = [&](sg::Frame& f, bool late) { f.launch(kernel::add, late ? 2 : 1, 1, values, 1); };
  }
  SECTION("an address") {
    rule = "changing-address";
    work = [&](sg::Frame& f, bool late) { f.launch(kernel::add, 1, 1, values[late ? 1 : 0], 1); };
  }
  SECTION("an operation") {
    rule = "changing-work";
    work = [&](sg::Frame& f, bool late) { late ? sg::fill(f, values, 0) : sg::iota(f, values); };
  }
  SECTION("an edge") {
    rule = "changing-work";
    work = [&](sg::Frame& f, bool late) {
      sg::Fork fork = f.fork();
      fork.launch(kernel::add, 1, 1, values[0], 1);
      if (late) fork.join();
      f.launch(kernel::add, 1, 1, values[1], 1);
    };
  }
  sg::Step step{gpu, [&](sg::Frame& f) { work(f, done >= 5000); }};
  const auto error = thrown<sg::DriftError>([&] {
    for (; done < 6001; ++done) step.run();
  });
  INFO(error.what());
  CHECK(error.hazards().at(0).rule == rule);
  CHECK(error.progress() == sg::Progress::none);
  CHECK(error.last_verified() < 5000);
  CHECK(done - error.last_verified() <= 1000);
  CHECK_THAT(error.what(),
             mentions("verified at iteration " + std::to_string(error.last_verified())));
  CHECK_THROWS_AS(step.run(), sg::DriftError);
}

TEST_CASE("after drift a step can change to recapture mode") {
  sg::Context gpu;
  const auto total = gpu.zeros<float>({1});
  float amount = 1;
  std::vector<std::string> warnings;
  sg::StepOptions options;
  options.validation.on_drift = sg::OnDrift::recapture;
  options.validation.audit_every = 1;
  collect_warnings(options, warnings);
  sg::Step step{gpu, [&](sg::Frame& f) { f.launch(kernel::add, 1, 1, total, amount); }, options};
  run(step, 10);
  for (int i = 1; i <= 5; ++i) {
    amount = 100.F * static_cast<float>(i);
    step.run();
  }
  CHECK(scalar(gpu, total) == 1510);
  CHECK(step.mode() == sg::Mode::recapture);
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], mentions("last verified at iteration 9"));
}

TEST_CASE("a forced audit runs nothing and needs no input") {
  sg::Context gpu;
  const auto total = gpu.zeros<float>({1});
  sg::Input<float> input{gpu, {1}};
  float amount = 1;
  sg::Step step{gpu, [&](sg::Frame& f) {
                  f.launch(kernel::add_scaled, 1, 1, total, input, f.full<float>({1}, amount));
                }};
  for (int i = 0; i < 5; ++i) {
    input.set({1});
    step.run();
  }
  step.audit();
  CHECK(step.stats().audits == 1);
  amount = 2;
  CHECK_THROWS_AS(step.audit(), sg::DriftError);
  input.set({1});
  CHECK_THROWS_AS(step.run(), sg::DriftError);
  CHECK(scalar(gpu, total) == 5);
}

TEST_CASE("an audit finds the user's memory freed under the graph") {
  sg::Context gpu;
  void* memory = nullptr;
  REQUIRE(cudaMalloc(&memory, 64 * mebibyte) == cudaSuccess);
  sg::Step step{gpu, [&](sg::Frame& f) { raw_add(static_cast<float*>(memory), 1, f.stream()); }};
  run(step, 5);
  cudaFree(memory);
  // The host's next mapping may land there, or just below.
  constexpr std::ptrdiff_t page = 4096;
  const std::ptrdiff_t offset = GENERATE_COPY(0 * page, -page, page);
  void* mapped = mmap(static_cast<char*>(memory) + offset, page, PROT_READ,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
  const std::shared_ptr<void> unmap{mapped, [](void* at) { munmap(at, page); }};
  CHECK(thrown<sg::HazardError>([&] { step.audit(); }).hazards().at(0).rule == "freed-memory");
  CHECK_THROWS_AS(step.run(), sg::HazardError);
}

// A driver may keep the addresses of freed device memory, but not those of registered memory.
TEST_CASE("an audit finds freed memory whose address the host has taken since") {
  constexpr std::ptrdiff_t page = 4096;
  constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
  const std::ptrdiff_t offset = GENERATE_COPY(0 * page, -page, page);
  sg::Context gpu;
  void* const pages = mmap(nullptr, 3 * page, PROT_READ | PROT_WRITE, anonymous, -1, 0);
  REQUIRE(pages != MAP_FAILED);
  void* const memory = static_cast<char*>(pages) + page;
  REQUIRE(cudaHostRegister(memory, page, cudaHostRegisterMapped) == cudaSuccess);
  sg::Step step{gpu, [&](sg::Frame& f) { raw_add(static_cast<float*>(memory), 1, f.stream()); }};
  run(step, 5);
  gpu.synchronize();
  REQUIRE(cudaHostUnregister(memory) == cudaSuccess);
  munmap(pages, 3 * page);
  void* const wanted = static_cast<char*>(memory) + offset;
  void* const mapped = mmap(wanted, page, PROT_READ, anonymous | MAP_FIXED_NOREPLACE, -1, 0);
  const std::shared_ptr<void> unmap{mapped, [](void* at) { munmap(at, page); }};
  REQUIRE(mapped == wanted);
  CHECK(thrown<sg::HazardError>([&] { step.audit(); }).hazards().at(0).rule == "freed-memory");
  CHECK_THROWS_AS(step.run(), sg::HazardError);
}

TEST_CASE("a graph keeps a tensor whose address was taken before the step") {
  sg::Context gpu;
  auto weights = gpu.zeros<float>({1000}, {"weights", "model"});
  float* address = weights.data();
  sg::Step step{gpu, [&](sg::Frame& f) { raw_add(address, 1, f.stream()); },
                unchecked(GENERATE(sg::Mode::replay, sg::Mode::recapture))};
  run(step, 5);
  gpu.pause("model");
  CHECK_THROWS_WITH(step.run(), mentions("'weights' is paused"));
  CHECK_THROWS_WITH(step.run(), mentions("'weights' is paused"));
  gpu.resume("model");
  if (step.mode() == sg::Mode::recapture) return;
  weights = {};
  CHECK(gpu.zeros<float>({1000}, {"next", "model"}).data() != address);
}

TEST_CASE("where another tool holds CUPTI the graph is still inspected", "[cupti]") {
  sg::Context gpu;
  const auto value = gpu.zeros<float>({1});
  const float on_host = 1;
  std::vector<std::string> warnings;
  sg::StepOptions options;
  options.on_warning = [&](const std::string& text) { warnings.push_back(text); };
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  cudaMemcpyAsync(value.data(), &on_host, 4, cudaMemcpyDefault, f.stream());
                },
                options};
  setenv("CUDA_INJECTION64_PATH", "profiler.so", 1);  // How Nsight announces itself.
  CHECK_THROWS_WITH(run(step, 4), mentions("error[pageable-copy]"));
  unsetenv("CUDA_INJECTION64_PATH");
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], mentions("held by another tool"));
}

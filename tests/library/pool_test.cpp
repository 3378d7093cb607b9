#include "library/kernels.hpp"
#include "library/thrown.hpp"

namespace {
sg::Tensor<std::uint8_t> mebibytes(sg::Queue& q, std::int64_t count, const sg::Label& label = {}) {
  return q.full<std::uint8_t>({count * mebibyte}, 1, label);
}
}  // namespace

TEST_CASE("a temporary cannot be used after its iteration") {
  sg::Context gpu;
  sg::Tensor<float> kept;
  sg::Step step{gpu, [&](sg::Frame& f) { kept = f.zeros<float>({4}, "hidden"); },
                in_mode(EVERY_MODE)};
  run(step, 5);
  CHECK_THROWS_WITH(kept.data(),
                    mentions("'hidden' is a temporary of an iteration that has ended"));
  CHECK_THROWS_AS(gpu.download(kept), sg::UsageError);
}

TEST_CASE("a graph keeps its tensors and nothing else takes its memory") {
  sg::Context gpu;
  auto weights = gpu.zeros<float>({1});
  sg::Output<float> seen{gpu};
  sg::Step step{gpu, [&](sg::Frame& f) {
                  f.launch(kernel::add_scaled, 1, 1, weights, f.full<float>({999}, 1), nullptr);
                  sg::copy(f, seen.tensor(), weights);
                }};
  run(step, 4);
  weights = {};
  gpu.release_unused();
  const auto bystander = gpu.full<float>({1000}, 7);
  run(step, 4);
  CHECK(seen.latest().value == 8);
  CHECK(gpu.download(bystander) == std::vector<float>(1000, 7));
}

TEST_CASE("objects may outlive their context and die in any order") {
  auto gpu = std::make_unique<sg::Context>();
  const auto total = gpu->zeros<float>({1});
  auto amount = std::make_unique<sg::Value<float>>(*gpu);
  sg::Output<float> seen{*gpu};
  sg::Step step{*gpu, [&](sg::Frame& f) {
                  f.launch(kernel::add_scaled, 1, 1, total, *amount, nullptr);
                  sg::copy(f, seen.tensor(), total);
                }};
  gpu.reset();
  amount->set(2);
  run(step, 4);
  amount.reset();
  step.run();
  CHECK(seen.latest().value == 10);
}

TEST_CASE("a plan gives back what the warm-up took and steps share one arena") {
  sg::Context gpu;
  const auto body = [](sg::Frame& f) {
    // Placed as they come, these leave a hole that the last cannot use.
    auto first = mebibytes(f, 20);
    const auto second = mebibytes(f, 10);
    first = {};
    mebibytes(f, 30);
  };
  sg::Step step{gpu, body};
  sg::Step twin{gpu, body};
  step.run();
  CHECK(gpu.memory().arena_bytes == 60 * mebibyte);
  run(step, 4);
  run(twin, 5);
  CHECK(gpu.memory().arena_bytes == 40 * mebibyte);
  CHECK(step.stats().arena_bytes == step.stats().arena_bound_bytes);
  step.reset();
  CHECK(gpu.memory().arena_bytes == 40 * mebibyte);
  twin.reset();
  CHECK(gpu.memory().arena_bytes == 0);
}

TEST_CASE("a capture that differs from its warm-up is planned again") {
  sg::Context gpu;
  const auto total = gpu.zeros<std::int64_t>({});
  int size = 2;
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  auto first = mebibytes(f, 2 * size);
                  const auto second = mebibytes(f, size);
                  first = {};
                  f.zeros<std::uint8_t>({3 * size * mebibyte});
                  sg::copy(f, total, sg::sum(f, second));
                },
                unchecked()};
  run(step, 3);
  size = 10;
  run(step, 2);
  CHECK(scalar(gpu, total) == 10 * mebibyte);
  CHECK(gpu.memory().arena_bytes == 40 * mebibyte);
}

TEST_CASE("lasting memory grows in place and unused pages go back on request", "[alone]") {
  sg::Context gpu;
  const auto first = mebibytes(gpu, 3);
  auto large = mebibytes(gpu, 509);
  CHECK(large.data() == first.data() + first.bytes());
  const std::int64_t before = free_device_bytes();
  large = {};
  const auto tenant = gpu.full<int>({mebibyte}, 3);  // In the middle of what is now one hole.
  const int* address = tenant.data();
  gpu.release_unused();
  CHECK(gpu.memory().reserved_bytes == 8 * mebibyte);
  CHECK(free_device_bytes() - before >= 500 * mebibyte);
  CHECK(tenant.data() == address);
  CHECK(scalar(gpu, sg::sum(gpu, tenant)) == 3 * mebibyte);
  CHECK(scalar(gpu, sg::sum(gpu, first)) == 3 * mebibyte);
}

TEST_CASE("the reserved bytes are those that the driver counts", "[alone]") {
  sg::Context gpu;
  const auto body = [](sg::Frame& f) {
    auto first = mebibytes(f, 700);
    const auto second = mebibytes(f, 333);
    first = {};
    mebibytes(f, 901);
  };
  const auto train = [&] {
    const auto weights = mebibytes(gpu, 501);
    sg::Step step{gpu, body};
    run(step, 5);
    gpu.synchronize();
    return std::pair{gpu.memory().reserved_bytes, free_device_bytes()};
  };
  const auto [reserved, free] = train();
  gpu.release_unused();
  const auto given_back = static_cast<double>(reserved - gpu.memory().reserved_bytes);
  CHECK(given_back == (1234 + 502) * mebibyte);
  CHECK(static_cast<double>(free_device_bytes() - free) == Approx(given_back).epsilon(0.005));
}

TEST_CASE("the page size and expandable_segments settings take effect") {
  sg::Context paged{with_allocator("page_size_mb:20")};
  mebibytes(paged, 1);
  CHECK(paged.memory().reserved_bytes == 20 * mebibyte);

  sg::Context fixed{with_allocator("expandable_segments:False")};
  const auto first = mebibytes(fixed, 3);
  const auto second = mebibytes(fixed, 3);
  const auto third = mebibytes(fixed, 1);
  CHECK(fixed.memory().reserved_bytes == 8 * mebibyte);
  CHECK(third.data() == first.data() + first.bytes());
}

TEST_CASE("out of memory names the request and the holders and leaves the context usable") {
  sg::Context gpu{with_allocator("limit_mb:100")};
  const auto weights = mebibytes(gpu, 60, "weights");
  const auto error = thrown<sg::OutOfMemory>([&] { mebibytes(gpu, 50, "cache"); });
  CHECK(error.requested_bytes() == 50 * mebibyte);
  CHECK(error.free_bytes() == 40 * mebibyte);
  CHECK_THAT(error.what(), mentions("'cache' needs 50.0 MiB, and 40.0 MiB is free") &&
                               mentions("'weights' (default) 60.0 MiB"));

  int size = 30;
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  const auto held = mebibytes(f, 20, "activations");
                  mebibytes(f, size);
                },
                in_mode(sg::Mode::replay, 0)};
  const auto in_step = thrown<sg::OutOfMemory>([&] { step.run(); });
  CHECK(in_step.progress() == sg::Progress::none);
  CHECK_THAT(in_step.what(), mentions("'activations' (temporaries) 20.0 MiB"));
  size = 10;
  run(step, 2);
  CHECK(scalar(gpu, sg::sum(gpu, weights)) == 60 * mebibyte);
}

TEST_CASE("a request beyond the device is out of memory too", "[provokes-errors]") {
  sg::Context gpu;
  CHECK_THROWS_AS(gpu.empty<std::uint8_t>({free_device_bytes() + 512 * mebibyte}), sg::OutOfMemory);
  CHECK_THROWS_AS(gpu.empty<float>({1LL << 45}), sg::OutOfMemory);
  CHECK(scalar(gpu, gpu.full<int>({1}, 5)) == 5);
}

TEST_CASE("an eager step reuses exposed memory before it runs out") {
  sg::Context gpu{with_allocator("limit_mb:64")};
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  for (int i = 0; i < 8; ++i) {
                    raw_add(f.empty<float>({4 * mebibyte}).data(), 1, f.stream());
                  }
                },
                unchecked()};
  run(step, 5);
  CHECK(gpu.memory().arena_bytes == 16 * mebibyte);
}

TEST_CASE("the arena takes the pages of lasting tensors that were freed") {
  sg::Context gpu{with_allocator("limit_mb:100")};
  const auto total = gpu.zeros<float>({1});
  gpu.empty<std::uint8_t>({70 * mebibyte}, "staging");
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  f.launch(kernel::add_scaled, 1, 1, total, f.full<float>({10 * mebibyte}, 1),
                           nullptr);
                },
                in_mode(sg::Mode::replay, GENERATE(0, 3))};
  run(step, 5);
  CHECK(scalar(gpu, total) == 5);
}

TEST_CASE("the addresses of empty segments are used again") {
  sg::Context gpu{with_allocator("expandable_segments:False")};
  for (std::int64_t i = 0; i < 300; ++i) {
    CHECK_NOTHROW(gpu.empty<std::uint8_t>({(1024 + 2 * i) * mebibyte}));
    gpu.release_unused();
  }
}

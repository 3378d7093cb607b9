// Each test delays one stream, so that memory that was reused too early gives a wrong sum.
#include "library/kernels.hpp"
#include "support/catch.hpp"

namespace {
constexpr int long_delay = 2000;
constexpr int runs = 6;
}  // namespace

TEST_CASE("memory that a fork uses is not reused until it joins") {
  sg::Context gpu;
  const auto totals = gpu.zeros<float>({2});
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  auto early = f.full<float>({1}, 1);
                  sg::Fork fork = f.fork();
                  fork.launch(kernel::sleep, 1, 1, long_delay);
                  fork.launch(kernel::add_scaled, 1, 1, totals[0], early, nullptr);
                  early = {};
                  f.launch(kernel::add_scaled, 1, 1, totals[1], f.full<float>({1}, 100), nullptr);
                  fork.join();
                  CHECK_THROWS_WITH(fork.stream(), mentions("joined"));
                  f.launch(kernel::add_scaled, 1, 1, totals[1], f.full<float>({1}, 100), nullptr);
                },
                in_mode(EVERY_MODE)};
  run(step, runs);
  CHECK(gpu.download(totals) == std::vector<float>{runs, 200 * runs});
  if (step.mode() != sg::Mode::eager) CHECK(step.stats().arena_bytes == 512);
}

TEST_CASE("a foreign fork suspends reuse until its join") {
  sg::Context gpu;
  ForeignStream side;
  const auto totals = gpu.zeros<float>({2});
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  auto early = f.zeros<float>({1});
                  side.fork_from(f.stream());
                  raw_sleep(long_delay, side.get());
                  raw_add(early.data(), 1000, side.get());
                  early = {};
                  {
                    const auto late = f.full<float>({1}, 1);
                    side.join_to(f.stream());
                    f.launch(kernel::add_scaled, 1, 1, totals[0], late, nullptr);
                  }
                  f.launch(kernel::add_scaled, 1, 1, totals[1], f.full<float>({1}, 1), nullptr);
                },
                in_mode(EVERY_MODE)};
  run(step, runs);
  CHECK(gpu.download(totals) == std::vector<float>{runs, runs});
  if (step.mode() != sg::Mode::eager) CHECK(step.stats().arena_bytes == 512);
}

TEST_CASE("a foreign fork gets no memory that was freed beside it") {
  const bool is_at_work = GENERATE(false, true);
  CAPTURE(is_at_work);
  sg::Context gpu;
  ForeignStream side;
  const auto totals = gpu.zeros<float>({2});
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  auto early = f.full<float>({1}, 1);
                  side.fork_from(f.stream());
                  if (is_at_work) raw_add(totals[1].data(), 1, side.get());
                  f.launch(kernel::sleep, 1, 1, long_delay);
                  f.launch(kernel::add_scaled, 1, 1, totals[0], early, nullptr);
                  early = {};
                  const auto late = f.empty<float>({1});
                  raw_add(late.data(), 1000, side.get());
                  side.join_to(f.stream());
                },
                strictly(EVERY_MODE)};
  run(step, runs);
  step.audit();
  CHECK(gpu.download(totals) == std::vector<float>{runs, is_at_work ? runs : 0.F});
}

TEST_CASE("a temporary may be exposed after it has got memory that was freed beside a fork") {
  const bool in_arm = GENERATE(false, true);
  sg::Context gpu;
  ForeignStream side;
  const auto total = gpu.zeros<float>({1});
  const auto flag = gpu.full<int>({1}, 1);
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  auto early = f.full<float>({2}, 1);
                  side.fork_from(f.stream());
                  f.launch(kernel::sleep, 1, 1, long_delay);
                  f.launch(kernel::add_scaled, 1, 1, total, early[1], nullptr);
                  early = {};
                  const auto shared = f.empty<float>({2});
                  sg::fill(f, shared[0], 0);
                  float* second = nullptr;
                  const auto expose = [&] { second = shared[1].data(); };
                  in_arm ? f.run_if(flag, expose) : expose();
                  raw_add(second, 1000, side.get());
                  side.join_to(f.stream());
                },
                strictly(EVERY_MODE)};
  run(step, runs);
  step.audit();
  step.verify();
  CHECK(scalar(gpu, total) == runs + 1);
}

TEST_CASE("an address that was taken in a call may be used on a foreign fork") {
  const bool is_forked_in_call = GENERATE(false, true);
  sg::Context gpu;
  ForeignStream side;
  const auto total = gpu.zeros<float>({1});
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  auto source = f.full<float>({1}, 1);
                  const float* address = nullptr;
                  const auto use_beside = [&](cudaStream_t stream) {
                    side.fork_from(stream);
                    raw_sleep(long_delay, side.get());
                    raw_add_from(total.data(), address, side.get());
                    source = {};
                    f.full<float>({1}, 1000);
                    side.join_to(stream);
                  };
                  f.call({}, {total}, [&](cudaStream_t stream) {
                    address = source.data();
                    if (is_forked_in_call) use_beside(stream);
                  });
                  if (!is_forked_in_call) use_beside(f.stream());
                },
                strictly(EVERY_MODE)};
  run(step, runs);
  CHECK(scalar(gpu, total) == runs);
}

TEST_CASE("an eager body that exposes its temporaries still fits in a limit") {
  sg::Context gpu{with_allocator("limit_mb:64")};
  const auto total = gpu.zeros<float>({1});
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  for (int i = 0; i < 20; ++i) {
                    raw_add_from(total.data(), f.full<float>({4 * mebibyte}, 1).data(), f.stream());
                  }
                },
                strictly(EVERY_MODE)};
  run(step, runs);
  CHECK(scalar(gpu, total) == 20 * runs);
}

// Threads that help a body or a Break, and threads with a Context of their own. Joining a thread
// inside a body only fixes the timing.
#include <array>
#include <future>

#include "cuda/handles.hpp"
#include "library/kernels.hpp"
#include "library/thrown.hpp"
#include "memory/frame/body_run.hpp"

namespace {

template <class Work>
void on_another_thread(const Work& work) {
  std::async(std::launch::async, work).get();
}

struct Counter {
  sg::Context gpu;
  sg::Tensor<float> total = gpu.zeros<float>({1});
  sg::Step step{gpu, [this](sg::Frame& f) { f.launch(kernel::add, 1, 1, total, 1); }, strictly()};
};

}  // namespace

TEST_CASE("a wait for the device covers every stream") {
  const sg::Context gpu;
  const sg::cuda::DeviceGuard guard{gpu.device()};
  const ForeignStream side;
  raw_sleep(200'000, side.get());
  sg::cuda::wait_for_device();
  CHECK(cudaStreamQuery(side.get()) == cudaSuccess);
}

TEST_CASE("another Context's calls do not break a capture or an audit") {
  const bool in_arm = GENERATE(false, true);
  Counter other;
  sg::Context gpu;
  const auto total = gpu.zeros<float>({1});
  const auto flag = gpu.full<int>({1}, 1);
  const auto work = [&](sg::Frame& f) {
    f.launch(kernel::add, 1, 1, total, 1);
    on_another_thread([&] {
      other.gpu.pause(sg::default_tag);
      other.gpu.resume(sg::default_tag);
      other.gpu.release_unused();
      other.gpu.zeros<float>({1});
      other.step.reset();
      run(other.step, 5);
      other.step.verify();
    });
  };
  sg::Step step{gpu, [&](sg::Frame& f) { in_arm ? f.run_if(flag, [&] { work(f); }) : work(f); },
                strictly()};
  run(step, 5);
  step.audit();
  CHECK(scalar(gpu, total) == 5);
  CHECK(step.stats().replays == 2);
}

TEST_CASE("a break may run another Context's step, and hand work to a thread") {
  Counter other;
  sg::Context gpu;
  const auto total = gpu.zeros<float>({1});
  const auto one = gpu.full<float>({1}, 1);
  sg::Value<float> rate{gpu};
  const sg::Break generate{
      [&](const auto&) {
        run(other.step, 2);
        on_another_thread([&] { rate.set(scalar(gpu, total) + 1); });
        return sg::Flow::proceed;
      },
      GENERATE(sg::Break::Others::take_turns, sg::Break::Others::wait_unless_stuck)};
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  f.run_eagerly(generate);
                  f.launch(kernel::add_scaled, 1, 1, total, one, rate);
                },
                strictly()};
  run(step, 6);
  CHECK(scalar(gpu, total) == 63);
  CHECK(scalar(other.gpu, other.total) == 12);
}

TEST_CASE("another thread's iteration waits for the end of one that is in a break") {
  Counter counter;
  std::future<void> other;
  const sg::Break start{[&](const auto&) {
    other = std::async(std::launch::async, [&] { counter.step.run(); });
    CHECK(other.wait_for(std::chrono::milliseconds{100}) == std::future_status::timeout);
    return sg::Flow::proceed;
  }};
  sg::Step{counter.gpu, [&](sg::Frame& f) { f.run_eagerly(start); }}.run();
  other.get();
  CHECK(scalar(counter.gpu, counter.total) == 1);
}

TEST_CASE("what a loader sets during a break is for the next iteration") {
  sg::Context gpu;
  const auto total = gpu.zeros<float>({1});
  sg::Input<float> batch{gpu, {1}};
  std::future<void> loader;
  const sg::Break slow{[&](const sg::Break::Arguments& given) {
    loader = std::async(std::launch::async,
                        [&, next = given.iteration + 2] { batch.set({1.F * next}); });
    gpu.launch(kernel::sleep, 1, 1, given.iteration == 4 ? 2'300'000 : 5000);
    gpu.synchronize();
    return sg::Flow::proceed;
  }};
  sg::Step step{gpu, [&](sg::Frame& f) {
                  f.run_eagerly(slow);
                  f.launch(kernel::add_scaled, 1, 1, total, batch, nullptr);
                }};
  batch.set({1.F});
  for (int i = 0; i < 6; ++i) step.run(), loader.get();
  CHECK(scalar(gpu, total) == 21);
}

TEST_CASE("a tensor that an unrelated thread looks at does not become the step's") {
  sg::Context gpu;
  const auto cache = gpu.zeros<float>({1}, {"cache", "other"});
  bool looks = true;
  sg::Step step{gpu, [&](sg::Frame& f) {
                  f.zeros<float>({1});
                  if (looks) on_another_thread([&] { cache.data(); });
                }};
  run(step, 5);
  looks = false;
  gpu.pause("other");
  CHECK_NOTHROW(step.run());
}

TEST_CASE("a helper thread works for the body, with its ports") {
  sg::Context gpu;
  sg::Input<float> batch{gpu, {1}};
  sg::Output<float> result{gpu};
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  on_another_thread([&] {
                    const auto doubled = f.zeros<float>({1});
                    f.launch(kernel::add_scaled, 1, 1, doubled, batch, nullptr);
                    raw_add_from(doubled.data(), batch.data(), f.stream());
                    sg::copy(f, result.tensor(), doubled);
                  });
                },
                strictly(EVERY_MODE)};
  for (int i = 0; i < 6; ++i) {
    batch.set({1.F * i});
    step.run();
    CHECK(result.latest().value == 2 * i);
  }
  CHECK_THROWS_WITH(step.run(), mentions("was not set again"));

  const sg::Break pause{[](const auto&) { return sg::Flow::proceed; }};
  sg::Step breaking{gpu, [&](sg::Frame& f) { on_another_thread([&] { f.run_eagerly(pause); }); }};
  CHECK_THROWS_WITH(breaking.run(), mentions("only the thread that runs"));
}

TEST_CASE("work that escapes on a helper thread makes a failed capture partial", "[cupti]") {
  sg::Context gpu;
  const ForeignStream side;
  const auto total = gpu.zeros<float>({1});
  sg::StepOptions options = in_mode(sg::Mode::replay, 0);
  options.fall_back_to_eager = true;
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  f.launch(kernel::add, 1, 1, total, 1);
                  on_another_thread([&] { raw_add(total.data(), 1, side.get()); });
                },
                options};
  CHECK(thrown<sg::HazardError>([&] { step.run(); }).progress() == sg::Progress::partial);
}

TEST_CASE("an allocator's blocks come from the body by stream, on any thread") {
  using sg::detail::BodyRun;
  sg::Context gpu;
  const ForeignStream side;
  sg::Step step{gpu, [&](sg::Frame& f) {
                  BodyRun& body = *BodyRun::here().body;
                  std::array<std::byte*, 3> blocks{};
                  on_another_thread([&] {
                    blocks[0] = body.allocate_on(f.stream(), 1000, "first");
                    body.free_on(f.stream(), blocks[0]);
                    blocks[1] = body.allocate_on(f.stream(), 1000, "second");
                    body.free_on(side.get(), blocks[1]);
                    blocks[2] = body.allocate_on(f.stream(), 1000, "third");
                  });
                  CHECK(blocks[1] == blocks[0]);
                  CHECK(blocks[2] != blocks[1]);
                }};
  step.run();
}

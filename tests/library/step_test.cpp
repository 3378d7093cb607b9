#include <cstdlib>
#include <numeric>

#include "library/kernels.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

TEST_CASE("one run is one iteration in every phase and mode") {
  const sg::Mode mode = EVERY_MODE;
  const int warm_up = GENERATE(0, 1, 3);
  sg::Context gpu;
  const auto total = gpu.zeros<float>({1});
  const auto log = gpu.zeros<std::int64_t>({8});
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  raw_add(total.data(), 1, f.stream());
                  f.launch(kernel::log_iteration, 1, 1, log, f.iteration());
                },
                in_mode(mode, warm_up)};
  for (int i = 1; i <= 8; ++i) {
    step.run();
    REQUIRE(scalar(gpu, total) == static_cast<float>(i));
  }
  CHECK(gpu.download(log) == std::vector<std::int64_t>{1, 2, 3, 4, 5, 6, 7, 8});
  CHECK(step.state().iteration == 8);

  const sg::StepStats stats = step.stats();
  CHECK(stats.eager_runs == (mode == sg::Mode::eager ? 8 : warm_up));
  CHECK(stats.replays == 8 - stats.eager_runs);
  CHECK(stats.captures == (mode == sg::Mode::replay ? 1 : stats.replays));
  CHECK(stats.instantiations == (mode == sg::Mode::eager ? 0 : 1));
  CHECK(stats.nodes == (mode == sg::Mode::eager ? 0U : 4U));
}

TEST_CASE("recapture follows host counters and by-value scalars and changing shapes") {
  const auto result = [](sg::Mode mode) {
    sg::Context gpu;
    const auto values = gpu.zeros<float>({64});
    int count = 0;
    sg::Step step{gpu,
                  [&](sg::Frame& f) {
                    ++count;
                    const auto scratch =
                        f.full<float>({64 * count}, 0.5F * static_cast<float>(count));
                    f.launch(kernel::add_scaled, 1, 1 + count, values, scratch, nullptr);
                    if (count % 5 == 0) f.launch(kernel::add, 1, 64, values, count);
                  },
                  in_mode(mode)};
    run(step, 40);
    CHECK(count == 40);
    return gpu.download(values);
  };
  CHECK(result(sg::Mode::recapture) == result(sg::Mode::eager));
}

TEST_CASE("STEPGRAPH_MODE overrides the option") {
  sg::Context gpu;
  setenv("STEPGRAPH_MODE", "eager", 1);
  const sg::Step step{gpu, [](sg::Frame&) {}};
  unsetenv("STEPGRAPH_MODE");
  CHECK(step.mode() == sg::Mode::eager);
}

TEST_CASE("reset captures again and keeps counting") {
  sg::Context gpu;
  const auto total = gpu.zeros<float>({1});
  float amount = 1;
  sg::Step step{gpu, [&](sg::Frame& f) { f.launch(kernel::add, 1, 1, total, amount); }};
  run(step, 5);
  amount = 10;
  step.reset();
  run(step, 5);
  CHECK(scalar(gpu, total) == 55);
  CHECK(step.stats().captures == 2);
  CHECK(step.state().iteration == 10);
}

TEST_CASE("steps of one context interleave in order") {
  sg::Context gpu;
  const auto weights = gpu.zeros<float>({1});
  sg::Output<float> seen{gpu};
  sg::Step train{gpu, [&](sg::Frame& f) {
                   f.launch(kernel::add_scaled, 1, 1, weights, f.full<float>({9000}, 1), nullptr);
                 }};
  sg::Step evaluate{gpu, [&](sg::Frame& f) {
                      const auto copy = f.empty<float>({1});
                      sg::copy(f, copy, weights);
                      sg::copy(f, seen.tensor(), copy);
                    }};
  for (int round = 0; round < 10; ++round) {
    run(train, 3);
    evaluate.run();
  }
  const auto results = seen.flush();
  REQUIRE(results.size() == 10);
  for (const auto [at, value] : results) CHECK(value == static_cast<float>(3 * (at + 1)));
}

TEST_CASE("hooks surround each capture and each replay") {
  sg::Context gpu;
  const auto total = gpu.zeros<float>({1});
  std::string calls;
  sg::StepOptions options = in_mode(sg::Mode::replay, 1);
  options.hooks = {[&] { calls += '['; }, [&](cudaGraph_t graph) { calls += graph ? ']' : '?'; },
                   [&] { calls += '('; }, [&] { calls += ')'; }};
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  calls += 'b';
                  f.launch(kernel::add, 1, 1, total, 1);
                },
                options};
  run(step, 3);
  CHECK(calls == "b[b]()()");
}

TEST_CASE("a step writes its graph and its plan") {
  const ScratchFolder folder;
  sg::Context gpu;
  sg::Step step{gpu, [&](sg::Frame& f) { f.zeros<float>({1000}, "hidden"); }};
  CHECK_THROWS_WITH(step.write_dot(folder / "step.dot"), mentions("no graph yet"));
  run(step, 4);
  step.write_dot(folder / "step.dot");
  step.write_plan(folder / "step.svg");
  CHECK_THAT(contents_of(folder / "step.dot"), mentions("digraph") && mentions("fill_kernel"));
  CHECK_THAT(contents_of(folder / "step.svg"), mentions("hidden"));
  CHECK(step.stats().capture_seconds > 0);
}

TEST_CASE("calls that a replay would skip throw inside a body") {
  sg::Context gpu;
  const auto lasting = gpu.zeros<float>({1});
  sg::Value<float> value{gpu};
  sg::Output<float> output{gpu};
  sg::Step other{gpu, [](sg::Frame&) {}};
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  const auto refused = mentions("not allowed inside a step's body");
                  CHECK_THROWS_WITH(value.set(1), refused);
                  CHECK_THROWS_WITH(output.drain(), refused);
                  CHECK_THROWS_WITH(other.run(), refused);
                  CHECK_THROWS_WITH(gpu.pause(sg::default_tag), refused);
                  CHECK_THROWS_WITH(gpu.zeros<float>({1}), refused);
                  CHECK_THROWS_WITH(gpu.download(lasting), refused);
                  sg::fill(f, lasting, 1);
                },
                in_mode(sg::Mode::replay, 1)};
  run(step, 3);
  CHECK(step.stats().replays == 2);
}

TEST_CASE("work on a borrowed stream is ordered with the steps") {
  const ForeignStream stream;
  sg::ContextOptions options;
  options.stream = stream.get();
  sg::Context gpu{options};
  CHECK(gpu.stream() == stream.get());
  const auto value = gpu.zeros<float>({1});
  sg::Step doubling{
      gpu, [&](sg::Frame& f) { f.launch(kernel::add_scaled, 1, 1, value, value, nullptr); }};
  for (int i = 0; i < 10; ++i) {
    raw_sleep(200, stream.get());
    raw_add(value.data(), 1, stream.get());
    doubling.run();
  }
  CHECK(scalar(gpu, value) == 2046);

  options.stream = cudaStream_t{};
  CHECK_THROWS_WITH(sg::Context{options}, mentions("default stream"));
}

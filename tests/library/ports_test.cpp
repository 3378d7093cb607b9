#include <atomic>
#include <deque>
#include <numeric>
#include <thread>

#include "library/kernels.hpp"
#include "library/thrown.hpp"

namespace {

/// A step that checks on the device that it got the data of its own iteration.
struct Echo {
  Echo(int size, sg::Mode mode, int depth = 0, int microseconds = 0)
      : host(size),
        batch{gpu, {size}, {"batch", depth}},
        number{gpu, {"number", depth}},
        echoed{gpu, {"echoed", depth}},
        step{gpu,
             [this, size, microseconds](sg::Frame& f) {
               if (microseconds > 0) f.launch(kernel::sleep, 1, 1, microseconds);
               f.launch(kernel::count_wrong, 1, 256, wrong, batch, size, number, f.iteration());
               sg::cast(f, echoed.tensor(), number.tensor());
             },
             in_mode(mode)} {}

  void run(int times) {
    for (int i = 0; i < times; ++i) {
      std::iota(host.begin(), host.end(), static_cast<int>(sent));
      batch.set(host);
      number.set(sent++);
      step.run();
    }
  }

  void receive(const std::vector<sg::Output<std::int64_t>::Result>& results) {
    for (const auto [at, value] : results) misplaced += at != received++ || value != at ? 1 : 0;
  }

  void check() {
    receive(echoed.flush());
    CHECK(received == sent);
    CHECK(misplaced == 0);
    CHECK(scalar(gpu, wrong) == 0);
  }

  sg::Context gpu;
  std::vector<int> host;
  sg::Tensor<int> wrong = gpu.zeros<int>({1});
  sg::Input<int> batch;
  sg::Value<std::int64_t> number;
  sg::Output<std::int64_t> echoed;
  sg::Step step;
  std::int64_t sent = 0;
  std::int64_t received = 0;
  std::int64_t misplaced = 0;
};

using Ints = std::vector<int>;

}  // namespace

TEST_CASE("each iteration sees its own data while the host runs ahead and nothing is dropped") {
  const sg::Mode mode = EVERY_MODE;
  const auto [size, depth] =
      GENERATE(table<int, int>({{3, 0}, {4096, 1}, {4097, 0}, {300'001, 0}, {300'001, 1}}));
  Echo echo{size, mode, depth, 100};
  echo.run(150);
  echo.check();
}

TEST_CASE("a million steps see their own data with flat memory", "[alone]") {
  Echo echo{768, sg::Mode::replay};
  const auto run_thousands = [&](int thousands) {
    for (int i = 0; i < thousands; ++i) {
      echo.run(1000);
      echo.receive(echo.echoed.drain());
    }
  };
  run_thousands(10);
  const std::int64_t host = resident_host_bytes();
  const std::int64_t device = free_device_bytes();
  run_thousands(990);
  echo.check();
  WARN("host memory grew by " << resident_host_bytes() - host << " bytes, device memory by "
                              << device - free_device_bytes());
  CHECK(resident_host_bytes() - host < 2 * mebibyte);
  CHECK(free_device_bytes() == device);
}

TEST_CASE("the host queues iterations and uploads while the device is held up", "[alone]") {
  Echo echo{GENERATE(16, 100'000), sg::Mode::replay, 32};
  echo.run(5);
  echo.check();
  Gate gate{echo.gpu};
  echo.run(30);
  CHECK(echo.echoed.drain().empty());
  gate.open();
  echo.check();
}

TEST_CASE("another thread can drain while steps run") {
  Echo echo{16, sg::Mode::recapture};
  std::atomic<bool> done{false};
  std::thread logger{[&] {
    while (!done) {
      echo.receive(echo.echoed.flush());
      std::this_thread::yield();
    }
  }};
  echo.run(500);
  done = true;
  logger.join();
  echo.check();
}

TEST_CASE("an Input must be set again and whole") {
  sg::Context gpu;
  sg::Input<int> input{gpu, {2, 3}, "tokens"};
  sg::Output<int[]> output{gpu, {6}};
  sg::Step step{gpu, [&](sg::Frame& f) { sg::copy(f, output.tensor(), input.tensor()); },
                in_mode(EVERY_MODE, 1)};
  const auto result = [&] {
    step.run();
    return output.latest().value;
  };
  CHECK_THROWS_WITH(output.latest(), mentions("no step has written"));
  CHECK_THROWS_WITH(input.keep(), mentions("never set"));
  CHECK_THROWS_WITH(input.set({1, 2}), mentions("'tokens' holds 6 elements, and was given 2"));
  CHECK_THROWS_WITH(input.data(), mentions("only inside the body"));

  input.set({9, 9, 9, 9, 9, 9});
  input.set({1, 2, 3, 4, 5, 6});
  CHECK(result() == Ints{1, 2, 3, 4, 5, 6});
  for (int i = 0; i < 2; ++i) {
    const auto error = thrown<sg::UsageError>([&] { step.run(); });
    CHECK_THAT(error.what(), mentions("Input 'tokens' was not set again"));
    CHECK(error.progress() == sg::Progress::none);
    input.keep();
    CHECK(result() == Ints{1, 2, 3, 4, 5, 6});
  }

  input.set_padded(Ints{7}, -1);
  CHECK(result() == Ints{7, -1, -1, -1, -1, -1});

  input.set_row(1, Ints{4, 4, 4});
  CHECK_THROWS_WITH(step.run(), mentions("row 0 of Input 'tokens' was not set"));
  CHECK_THROWS_AS(input.set_row(2, Ints{0, 0, 0}), sg::UsageError);
  input.set_row(0, Ints{3, 3, 3});
  CHECK(result() == Ints{3, 3, 3, 4, 4, 4});
}

TEST_CASE("a Value persists and steps share it") {
  sg::Context gpu;
  sg::Value<float> rate{gpu, "rate"};
  const auto total = gpu.zeros<float>({1});
  const auto body = [&](sg::Frame& f) { f.launch(kernel::add_scaled, 1, 1, total, rate, nullptr); };
  sg::Step first{gpu, body, in_mode(sg::Mode::replay, 0)};
  sg::Step second{gpu, body};
  CHECK_THROWS_WITH(first.run(), mentions("Value 'rate' was never set"));
  rate.set(2);
  run(first, 100);
  run(second, 5);
  rate.set(1000);
  second.run();
  first.run();
  CHECK(scalar(gpu, total) == 2210);
}

TEST_CASE("a step may have many ports and large ones") {
  sg::Context gpu;
  std::deque<sg::Value<int>> values;
  std::deque<sg::Output<int>> outputs;
  for (int i = 0; i < 50; ++i) {
    values.emplace_back(gpu);
    outputs.emplace_back(gpu);
  }
  sg::Input<int> large{gpu, {4, 250'001}};
  sg::Output<int[]> large_copy{gpu, large.shape()};
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  for (int i = 0; i < 50; ++i) sg::copy(f, outputs[i].tensor(), values[i].tensor());
                  sg::copy(f, large_copy.tensor(), large.tensor());
                },
                in_mode(EVERY_MODE)};
  for (int round = 0; round < 8; ++round) {
    for (int i = 0; i < 50; ++i) values[i].set(100 * round + i);
    for (int row = 0; row < 4; ++row) large.set_row(row, Ints(250'001, round + row));
    step.run();
  }
  for (int i = 0; i < 50; ++i) {
    const auto results = outputs[i].flush();
    REQUIRE(results.size() == 8);
    for (const auto [at, value] : results) REQUIRE(value == 100 * at + i);
  }
  for (const auto& [at, value] : large_copy.flush()) {
    CHECK(std::reduce(value.begin(), value.end(), std::int64_t{0}) == 250'001 * (4 * at + 6));
  }
}

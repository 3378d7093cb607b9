#include "library/kernels.hpp"
#include "library/thrown.hpp"

namespace {

/// A step that adds its input to a total, with a mishap that a test can switch on.
struct FailureRig {
  explicit FailureRig(const sg::StepOptions& options)
      : step{gpu,
             [this](sg::Frame& f) {
               f.launch(kernel::add_scaled, 1, 1, total, amount, f.full<float>({1}, 1));
               if (mishap) mishap(f);
               sg::copy(f, result.tensor(), total);
             },
             options} {}

  void run(float value) {
    amount.set({value});
    step.run();
  }

  sg::Context gpu;
  sg::Tensor<float> total = gpu.zeros<float>({1});
  sg::Input<float> amount{gpu, {1}, "amount"};
  sg::Output<float> result{gpu};
  std::function<void(sg::Frame&)> mishap;
  sg::Step step;
};

void throw_up(sg::Frame& f) {
  f.zeros<float>({64 * mebibyte});
  const sg::Fork fork = f.fork();
  throw std::domain_error{"bad batch"};
}

}  // namespace

TEST_CASE("a failed capture loses nothing and can be tried again", "[provokes-errors]") {
  FailureRig rig{unchecked()};
  ForeignStream side;
  for (int i = 0; i < 3; ++i) rig.run(1);
  const std::size_t reserved = rig.gpu.memory().reserved_bytes;

  SECTION("the body throws") { rig.mishap = throw_up; }
  SECTION("the body synchronizes") {
    rig.mishap = [](sg::Frame& f) { cudaStreamSynchronize(f.stream()); };
  }
  SECTION("the body launches a kernel with a bad block size") {
    rig.mishap = [&](sg::Frame& f) { raw_add(rig.total.data(), 1, f.stream(), 5000); };
  }
  SECTION("the body leaves a stream unjoined") {
    rig.mishap = [&](sg::Frame& f) {
      side.fork_from(f.stream());
      raw_add(rig.total.data(), 1, side.get());
    };
  }
  const auto error = thrown<sg::CaptureError>([&] { rig.run(10); });
  CHECK(error.progress() == sg::Progress::none);
  CHECK_THAT(error.what(), mentions("iteration 3 of 'step': nothing of it ran"));
  CHECK(scalar(rig.gpu, rig.total) == 3);
  CHECK(rig.gpu.memory().reserved_bytes <= reserved);

  rig.mishap = {};
  rig.step.run();
  rig.run(100);
  CHECK(rig.result.latest().value == 113);
  CHECK(rig.result.flush().size() == 5);
  CHECK(rig.step.stats().replays == 2);
}

TEST_CASE("a body that throws in a watched capture is reported by its exception") {
  sg::Context gpu;
  int calls = 0;
  sg::Step step{gpu, [&](sg::Frame& f) {
                  if (++calls == 4) throw std::domain_error{"injected"};
                  f.zeros<float>({1});
                }};
  CHECK_THROWS_WITH(run(step, 4), mentions("injected") && !mentions("changing-work"));
  run(step, 2);
  CHECK(step.stats().replays == 2);
}

TEST_CASE("a step falls back to eager with one warning if asked to", "[provokes-errors]") {
  std::vector<std::string> warnings;
  sg::StepOptions options = unchecked();
  options.fall_back_to_eager = true;
  collect_warnings(options, warnings);
  FailureRig rig{options};
  rig.mishap = [](sg::Frame& f) { cudaStreamSynchronize(f.stream()); };
  for (int i = 0; i < 10; ++i) rig.run(1);
  CHECK(scalar(rig.gpu, rig.total) == 10);
  CHECK(rig.step.mode() == sg::Mode::eager);
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], mentions("runs eagerly from iteration 3"));
}

TEST_CASE("after a failure in the middle of an iteration run refuses until reset") {
  sg::StepOptions options = unchecked();
  options.fall_back_to_eager = true;
  FailureRig rig{options};
  rig.run(1);
  rig.mishap = throw_up;
  const auto error = thrown<sg::StepError>([&] { rig.run(10); });
  CHECK(error.progress() == sg::Progress::partial);
  CHECK_THROWS_AS(std::rethrow_exception(error.cause()), std::domain_error);
  rig.mishap = {};
  CHECK_THROWS_WITH(rig.run(10), mentions("call reset()"));
  CHECK(scalar(rig.gpu, rig.total) == 11);

  rig.step.reset();
  for (int i = 0; i < 100; ++i) rig.run(1);
  CHECK(rig.result.latest().value == 111);
  CHECK(rig.result.flush().size() == 101);
}

TEST_CASE("an error from a hook says whether the iteration was launched") {
  sg::StepOptions options = in_mode(sg::Mode::replay, 0);
  const bool after = GENERATE(false, true);
  (after ? options.hooks.after_replay : options.hooks.before_replay) = [] {
    throw std::domain_error{"hook"};
  };
  FailureRig rig{options};
  const auto error = thrown<sg::StepError>([&] { rig.run(1); });
  CHECK(error.progress() == (after ? sg::Progress::complete : sg::Progress::none));
  CHECK(scalar(rig.gpu, rig.total) == (after ? 1 : 0));
}

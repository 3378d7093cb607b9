#include <csignal>
#include <optional>
#include <thread>

#include "ranks/rig.hpp"

namespace {

using Clock = std::chrono::steady_clock;

/// A step that sums `value` over the ranks.
struct Rig {
  explicit Rig(const sg::ContextOptions& options = {}) : gpu{options} {}

  sg::Step make(sg::StepOptions options = {}) {
    value = 1;
    count = 1;
    fails = false;
    warnings.clear();
    sg::fill(gpu, total, 0);
    collect_warnings(options, warnings);
    return {gpu,
            [this](sg::Frame& f) {
              if (fails) throw std::domain_error{"injected"};
              const auto grad = f.zeros<float>({2});
              f.launch(kernel::add, 1, 1, grad, value);
              f.section("all-reduce");
              ranks.all_reduce(f, grad.slice(0, count));
              f.section("update");
              f.launch(kernel::add_scaled, 1, 1, total, grad, nullptr);
            },
            options};
  }

  sg::Context gpu;
  sg::Communicator ranks{gpu, sg::World::from_environment(), sg::Seconds{30}};
  bool is_culprit = ranks.rank() == 1;
  sg::Tensor<float> total = gpu.zeros<float>({1});
  float value = 1;
  int count = 1;
  bool fails = false;
  std::vector<std::string> warnings;
};

void drift_on_one(Rig& rig) {
  sg::Step step = rig.make();
  run(step, 5);
  if (rig.is_culprit) rig.count = 2;
  const auto error = thrown<sg::Error>([&] { step.audit(); });
  CHECK_THAT(error.what(), mentions("has drifted") && mentions("argument 3 of all_reduce"));
  CHECK_THAT(error.what(), mentions(rig.is_culprit ? "" : "rank 1 could not"));
  CHECK_THROWS_AS(step.run(), sg::Error);
  rig.count = 1;
  step.run();
  CHECK(scalar(rig.gpu, rig.total) == 12);
}

void recapture_on_one(Rig& rig) {
  sg::StepOptions options;
  options.validation.on_drift = sg::OnDrift::recapture;
  options.validation.audit_every = 1;
  sg::Step step = rig.make(options);
  run(step, 4);
  if (rig.is_culprit) rig.value = 2;
  run(step, 2);
  CHECK(step.mode() == sg::Mode::recapture);
  CHECK(rig.warnings.size() == 1);
  CHECK(scalar(rig.gpu, rig.total) == 14);
}

void failed_capture_on_one(Rig& rig) {
  sg::Step step = rig.make();
  run(step, 3);
  rig.fails = rig.is_culprit;
  const auto error = thrown<sg::Error>([&] { step.run(); });
  CHECK_THAT(error.what(), mentions(rig.is_culprit ? "injected" : "rank 1 could not capture"));
  CHECK(error.progress() == sg::Progress::none);
  rig.fails = false;
  run(step, 2);
  CHECK(scalar(rig.gpu, rig.total) == 10);
  CHECK_THROWS_WITH(step.run(sg::Key{rig.ranks.rank()}),
                    mentions("out of step") && mentions("{1}"));
}

void fallback_on_one(Rig& rig) {
  sg::StepOptions options;
  options.fall_back_to_eager = true;
  sg::Step step = rig.make(options);
  for (int i = 0; i < 5; ++i) {
    if (rig.is_culprit) ++rig.value;  // A hazard.
    step.run();
  }
  CHECK(step.mode() == sg::Mode::eager);
  CHECK(rig.warnings.size() == 1);
  CHECK(scalar(rig.gpu, rig.total) == 25);
}

}  // namespace

TEST_CASE("rank: trouble on one", "[.rank]") {
  Rig rig;
  drift_on_one(rig);
  recapture_on_one(rig);
  failed_capture_on_one(rig);
  fallback_on_one(rig);
}
TEST_CASE("ranks agree on drift and failure and fallback") {
  check_both_pass("rank: trouble on one");
}

TEST_CASE("rank: one is killed", "[.rank]") {
  std::optional<Rig> rig{std::in_place};
  sg::Step step = rig->make();
  run(step, 6);
  rig->gpu.synchronize();
  rig->ranks.gather("");
  if (rig->is_culprit) {
    std::this_thread::sleep_for(sg::Seconds{0.2});
    std::raise(SIGKILL);
  }
  const auto began = Clock::now();
  const auto error = thrown<sg::RankError>([&] { run(step, 1000); });
  const sg::Seconds noticed = Clock::now() - began;
  CHECK_THAT(error.what(), mentions("rank 1 is gone"));
  CHECK_THROWS_AS(rig->gpu.download(rig->total), sg::RankError);
  fmt::print(stderr, "noticed after {:.2f} s\n", noticed.count() - 0.2);
  rig.reset();
  fmt::print(stderr, "cleaned up after {:.2f} s\n",
             sg::Seconds{Clock::now() - began}.count() - 0.2);
}
TEST_CASE("killing one rank ends the other") {
  const std::vector<Outcome> outcomes = run_ranks_of("rank: one is killed", 2, 60);
  const Outcome& survivor = outcomes[0];
  const Outcome& killed = outcomes[1];
  WARN(survivor.output);
  CHECK(survivor.exit_code == 0);
  CHECK(killed.exit_code != 0);
}

TEST_CASE("rank: one stops launching", "[.rank]") {
  sg::ContextOptions options;
  options.deadline = sg::Seconds{5};
  Rig rig{options};
  sg::Step step = rig.make();
  run(step, 6);
  rig.gpu.synchronize();
  if (rig.is_culprit) {
    const auto error = thrown<sg::RankError>([&] {
      for (;; std::this_thread::sleep_for(sg::Seconds{0.05})) rig.gpu.synchronize();
    });
    CHECK_THAT(error.what(), mentions("rank 0 failed: iteration 6"));
    return;
  }
  step.run();
  CHECK(thrown<sg::DeadlineError>([&] { rig.gpu.synchronize(); }).section() == "all-reduce");
}
TEST_CASE("a rank that stops launching ends both by the deadline") {
  check_both_pass("rank: one stops launching");
}

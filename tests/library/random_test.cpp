#include <cmath>
#include <set>

#include "library/kernels.hpp"
#include "support/catch.hpp"

namespace {

using Draws = std::vector<std::vector<float>>;

/// Each iteration's numbers, from two sequences.
Draws draw(sg::Mode mode, const sg::StepState& start, int iterations) {
  sg::Context gpu;
  sg::Output<float[]> numbers{gpu, {2, 7}};
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  sg::normal(f, numbers.tensor()[0], f.random());
                  sg::normal(f, numbers.tensor()[1], f.random());
                },
                in_mode(mode)};
  step.restore(start);
  run(step, iterations);
  Draws draws;
  for (auto& result : numbers.flush()) draws.push_back(std::move(result.value));
  return draws;
}

}  // namespace

TEST_CASE("random numbers advance on replay and match eager") {
  const Draws eager = draw(sg::Mode::eager, {0, 5}, 10);
  CHECK(draw(sg::Mode::replay, {0, 5}, 10) == eager);
  CHECK(draw(sg::Mode::recapture, {0, 5}, 10) == eager);
  CHECK(draw(sg::Mode::replay, {4, 5}, 6) == Draws(eager.begin() + 4, eager.end()));

  std::set<float> distinct;
  for (const Draws& draws : {eager, draw(sg::Mode::replay, {0, 6}, 10)}) {
    for (const auto& numbers : draws) distinct.insert(numbers.begin(), numbers.end());
  }
  CHECK(distinct.size() == 2 * 10 * 14);
}

TEST_CASE("a restored state takes effect in a live graph") {
  sg::Context gpu;
  sg::Output<float> number{gpu};
  sg::Step step{gpu, [&](sg::Frame& f) { sg::uniform(f, number.tensor(), f.random()); }};
  run(step, 5);
  const sg::StepState saved = step.state();
  step.run();
  const auto first = number.latest();
  step.restore(saved);
  step.run();
  CHECK(number.latest().iteration == 5);
  CHECK(number.latest().value == first.value);
  CHECK(sg::Step{gpu, [](sg::Frame&) {}}.state().seed != saved.seed);
}

TEST_CASE("random numbers have the mean and deviation that were asked for") {
  constexpr float count = 1 << 20;
  sg::Context gpu;
  const auto values = gpu.empty<float>({1 << 20});
  const auto check_moments = [&](float mean, float variance) {
    CHECK(scalar(gpu, sg::sum(gpu, values)) / count == Approx(mean).margin(0.01));
    CHECK(std::pow(scalar(gpu, sg::norm(gpu, values)), 2) / count ==
          Approx(variance + mean * mean).epsilon(0.01));
  };
  sg::normal(gpu, values, sg::Random::from_seed(1), 1, 2);
  check_moments(1, 4);
  sg::uniform(gpu, values, sg::Random::from_seed(1), -1, 5);
  check_moments(2, 3);
}

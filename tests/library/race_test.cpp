#include "plan/race.hpp"

#include <deque>
#include <functional>
#include <limits>
#include <random>
#include <utility>

#include "support/catch.hpp"

using stepgraph::plan::Contender;
using stepgraph::plan::Race;

namespace {

/// The seconds that a contender takes at a step.
using Clock = std::function<double(Contender, int)>;

struct Finish {
  std::optional<Contender> winner;
  int steps = 0;
};

/// Each time is reported `delay` steps after it was taken.
Finish run_race(const Clock& clock, int delay = 0) {
  Race race;
  std::deque<std::pair<Race::Turn, int>> pending;
  int step = 0;
  for (; step < 200 && !race.winner(); ++step) {
    pending.emplace_back(race.take_turn(), step);
    for (; !pending.empty() && pending.front().second + delay <= step; pending.pop_front()) {
      const auto [turn, at] = pending.front();
      if (turn.timing) race.record(*turn.timing, clock(turn.contender, at));
    }
  }
  return {race.winner(), step};
}

double time_of(Contender contender, Contender faster, double lead) {
  return contender == faster ? 1 : 1 + lead;
}

}  // namespace

TEST_CASE("a clear lead ends a race after one round, and a narrow one after all") {
  const Contender faster = GENERATE(Contender::chain, Contender::reordered);
  const auto [lead, steps] = GENERATE(table<double, int>({{0.5, 12}, {0.005, 36}}));
  const Finish outcome =
      run_race([&, by = lead](Contender contender, int) { return time_of(contender, faster, by); });
  CHECK(outcome.winner == faster);
  CHECK(outcome.steps == steps);
}

TEST_CASE("a race sees a small lead through drift, outliers and work at every second step") {
  const Contender faster = GENERATE(Contender::chain, Contender::reordered);
  const double drift = GENERATE(-0.004, 0.004);
  const int disturbed = GENERATE(range(0, 12));
  const auto drifting = [&](Contender contender, int step) {
    return time_of(contender, faster, 0.005) * (1 + drift * step);
  };
  const auto with_outlier = [&](Contender contender, int step) {
    return drifting(contender, step) * (step == 3 * disturbed + 1 ? 50 : 1);
  };
  const auto alternating = [&](Contender contender, int step) {
    return time_of(contender, faster, 0.005) * (1 + step % 2);
  };
  CHECK(run_race(with_outlier).winner == faster);
  CHECK(run_race(alternating).winner == faster);
}

TEST_CASE("a race nearly always finds a lead of twice the noise") {
  int right = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random{seed};
    std::normal_distribution<double> noise{0, 0.003};
    const auto clock = [&](Contender contender, int) {
      return time_of(contender, Contender::chain, 0.006) + noise(random);
    };
    right += run_race(clock).winner == Contender::chain ? 1 : 0;
  }
  CHECK(right >= 198);
}

TEST_CASE("the step after a change of contender is never timed") {
  Race race;
  std::optional<Contender> last;
  for (std::size_t i = 0; i < Race::most_turns; ++i) {
    const Race::Turn turn = race.take_turn();
    if (last != turn.contender) CHECK_FALSE(turn.timing);
    last = turn.contender;
  }
  CHECK_FALSE(race.take_turn().timing);
}

TEST_CASE("a race waits for times that come late") {
  const auto clock = [](Contender contender, int) {
    return time_of(contender, Contender::chain, 0.01);
  };
  const Finish outcome = run_race(clock, 64);
  CHECK(outcome.winner == Contender::chain);
  CHECK(outcome.steps == 100);
}

TEST_CASE("a race whose times are lost ends with the reordered graph") {
  const double lost = GENERATE(0.0, -1.0, std::numeric_limits<double>::quiet_NaN());
  CHECK(run_race([&](Contender, int) { return lost; }).winner == Contender::reordered);
}

TEST_CASE("a race gives each contender's time, and keeps its winner") {
  Race race;
  CHECK(race.seconds(Contender::chain) == 0);
  while (!race.winner()) {
    const Race::Turn turn = race.take_turn();
    if (turn.timing) race.record(*turn.timing, turn.contender == Contender::chain ? 2 : 3);
  }
  race.record(1, 0.1);
  CHECK(race.seconds(Contender::chain) == 2);
  CHECK(race.seconds(Contender::reordered) == 3);
  CHECK(race.take_turn().contender == Contender::chain);
}

#include "plan/race.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

namespace stepgraph::plan {
namespace {

// Note [Rounds]
// A round is four stints: reordered, chain, chain, reordered. A steady drift of the card's clock
// then falls on both alike. A stint's first step is not timed, because it may pay for the change of
// graph. Its other two follow each other, so work that comes at every second step is shared evenly.
// Medians within a round and over the rounds take care of the steps that something else disturbed.
constexpr std::size_t stint_turns = 3;
constexpr std::size_t round_turns = 4 * stint_turns;
constexpr std::size_t rounds = Race::most_turns / round_turns;
/// A contender whose slowest step takes less than this share of the other's fastest has won.
constexpr double clear_lead = 0.9;

using Times = std::span<const std::optional<double>>;

Contender contender_at(std::size_t turn) {
  const std::size_t stint = turn % round_turns / stint_turns;
  return stint == 1 || stint == 2 ? Contender::chain : Contender::reordered;
}

bool is_timed(std::size_t turn) { return turn % stint_turns != 0; }

Times round_of(Times times, std::size_t round) {
  return times.subspan(round * round_turns, round_turns);
}

/// `times` begins with a round.
std::vector<double> measured(Times times, Contender contender) {
  std::vector<double> own;
  for (std::size_t turn = 0; turn < times.size(); ++turn) {
    const double seconds = times[turn].value_or(0);
    if (contender_at(turn) == contender && seconds > 0) own.push_back(seconds);
  }
  return own;
}

double median(std::vector<double> values) {
  if (values.empty()) return 0;
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

std::optional<Contender> clear_winner(Times round) {
  const std::vector<double> chain = measured(round, Contender::chain);
  const std::vector<double> reordered = measured(round, Contender::reordered);
  if (std::min(chain.size(), reordered.size()) < 3) return std::nullopt;
  const auto leads = [](const std::vector<double>& one, const std::vector<double>& other) {
    return std::ranges::max(one) < clear_lead * std::ranges::min(other);
  };
  if (leads(chain, reordered)) return Contender::chain;
  if (leads(reordered, chain)) return Contender::reordered;
  return std::nullopt;
}

}  // namespace

Race::Turn Race::take_turn() {
  if (winner_) return {*winner_, std::nullopt};
  if (turns_ == most_turns) return {leader(), std::nullopt};
  const std::size_t turn = turns_++;
  return {contender_at(turn), is_timed(turn) ? std::optional{turn} : std::nullopt};
}

void Race::record(std::size_t timing, double seconds) {
  if (winner_ || timing >= turns_ || !is_timed(timing)) return;
  times_.at(timing) = std::isfinite(seconds) ? seconds : 0;
  if (is_complete(0)) winner_ = clear_winner(round_of(times_, 0));
  for (std::size_t round = 0; round < rounds; ++round) {
    if (!is_complete(round)) return;
  }
  if (!winner_) winner_ = leader();
}

double Race::seconds(Contender contender) const { return median(measured(times_, contender)); }

bool Race::is_complete(std::size_t round) const {
  const Times times = round_of(times_, round);
  for (std::size_t turn = 0; turn < round_turns; ++turn) {
    if (is_timed(turn) && !times[turn]) return false;
  }
  return true;
}

Contender Race::leader() const {
  std::vector<double> gains;
  for (std::size_t round = 0; round < rounds; ++round) {
    const double chain = median(measured(round_of(times_, round), Contender::chain));
    const double reordered = median(measured(round_of(times_, round), Contender::reordered));
    if (is_complete(round) && chain > 0 && reordered > 0) {
      gains.push_back(std::log(chain / reordered));
    }
  }
  return median(gains) < 0 ? Contender::chain : Contender::reordered;
}

}  // namespace stepgraph::plan

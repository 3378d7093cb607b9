#include "step/contest.hpp"

namespace stepgraph::detail {

using plan::Contender;

// A launch that failed leaves a lap of no seconds, which the race leaves out.
void Contest::collect(Exchange& exchange) {
  if (launched_when_won_) return;
  exchange.collect_laps();
  for (; !laps_.empty() && laps_.front().second->running == 0; laps_.pop_front()) {
    race_.record(laps_.front().first, laps_.front().second->seconds);
  }
  if (race_.winner()) launched_when_won_ = exchange.launched();
}

Contest::Entry Contest::enter(const Executable& reordered, Exchange& exchange) {
  collect(exchange);
  const auto [contender, timing] = race_.take_turn();
  return {contender == Contender::chain ? chain_ : reordered,
          timing ? laps_.emplace_back(*timing, std::make_shared<Lap>()).second : nullptr};
}

const Executable& Contest::kept(const Executable& reordered) const {
  return race_.winner() == Contender::chain ? chain_ : reordered;
}

void Contest::drop_loser(Executable& reordered, const Exchange& exchange) {
  if (!launched_when_won_ || exchange.waiter().finished() < *launched_when_won_) return;
  if (race_.winner() == Contender::chain) return reordered.clear();
  chain_.clear();
  source_.reset();
}

void Contest::describe(StepStats& stats) const {
  stats.kept = GraphOrder::undecided;
  if (race_.winner() == Contender::chain) stats.kept = GraphOrder::chain;
  if (race_.winner() == Contender::reordered) stats.kept = GraphOrder::reordered;
  stats.chain_seconds = race_.seconds(Contender::chain);
  stats.reordered_seconds = race_.seconds(Contender::reordered);
}

}  // namespace stepgraph::detail

#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "plan/race.hpp"
#include "step/capture/recording.hpp"
#include "stepgraph/step.hpp"
#include "tensor/ports/exchange.hpp"

namespace stepgraph::detail {

/// Runs a `plan::Race` between a variant's reordered graph and the chain that it was made from. The
/// iterations time themselves on the device, so a race makes no CUDA call and never waits.
class Contest {
 public:
  struct Entry {
    const Executable& executable;
    std::shared_ptr<Lap> lap;  ///< Null if the launch is not to be timed.
  };

  /// `source` is the capture that `chain` came from, if that is not the reordered graph's.
  explicit Contest(Executable chain, std::optional<Recording> source = {})
      : source_{std::move(source)}, chain_{std::move(chain)} {}

  /// What the next replay launches.
  Entry enter(const Executable& reordered, Exchange& exchange);
  /// The winner, or `reordered` while there is none.
  const Executable& kept(const Executable& reordered) const;
  /// Destroys the loser's executable, once it has ended. A replay must not, since that takes time.
  void drop_loser(Executable& reordered, const Exchange& exchange);
  /// Takes the times that have arrived. Within a replay, its lap may look complete and not be.
  void collect(Exchange& exchange);
  void describe(StepStats& stats) const;

 private:
  std::optional<Recording> source_;
  Executable chain_;
  plan::Race race_;
  std::deque<std::pair<std::size_t, std::shared_ptr<Lap>>> laps_;  // With the race's numbers.
  std::optional<std::uint64_t> launched_when_won_;
};

}  // namespace stepgraph::detail

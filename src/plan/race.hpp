// Which of two graphs of one capture is faster, judged from the real steps that each of them runs.
#pragma once

#include <array>
#include <cstddef>
#include <optional>

namespace stepgraph::plan {

enum class Contender { chain, reordered };

/// The contenders take turns in an order that is fixed beforehand, so times may be reported late
/// and in any order, and ranks that start together time the same contender together.
class Race {
 public:
  struct Turn {
    Contender contender = Contender::reordered;
    /// Set if the step is to be timed. Each such number must be given to `record` once.
    std::optional<std::size_t> timing;
  };

  /// Of a whole race. One with a clear leader ends after a third of them.
  static constexpr std::size_t most_turns = 36;

  /// The contender for the next step. After the last turn, that is the winner or the leader.
  Turn take_turn();
  /// A time that could not be measured is reported as 0, and left out.
  void record(std::size_t timing, double seconds);

  /// It never changes once it is known. If nothing could be measured, it is `reordered`.
  std::optional<Contender> winner() const { return winner_; }
  /// The median of its times so far, or 0 if there is none.
  double seconds(Contender contender) const;

 private:
  bool is_complete(std::size_t round) const;
  Contender leader() const;

  std::size_t turns_ = 0;
  std::array<std::optional<double>, most_turns> times_;
  std::optional<Contender> winner_;
};

}  // namespace stepgraph::plan

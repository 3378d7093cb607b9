// Who waits for whom, in each group of a job. See Note [Gathers].
#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "stepgraph/error.hpp"

namespace stepgraph::ranks {

/// Ranks are those of the whole job, which is the group with the empty name. Calls that name no
/// seat of their rank are ignored.
class Rounds {
 public:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  /// What the `ranks` of one group have said, in the group's order.
  struct Finished {
    std::vector<int> ranks;
    std::vector<std::string> statements;
  };

  Rounds(int size, Seconds deadline);

  void join(int rank, const std::string& group, int place, int size);
  void leave(int rank, const std::string& group);
  void leave_all(int rank);
  void say(int rank, const std::string& group, const std::string& statement);

  std::vector<Finished> take_finished();
  /// Why a round that is open cannot end. A late rank "did not `verb`".
  std::optional<RankError> find_failure(const char* verb) const;
  /// Whether groups that rank 0 is not in are still open. Their silence means nothing, since a
  /// replay sends no message.
  bool goes_on_without_rank_0() const;

 private:
  struct Seat {
    int place = 0;
    std::deque<std::string> said;
    bool left = false;
  };
  struct Table {
    int size = 0;
    std::map<int, Seat> seats;  ///< By rank.
    std::optional<Clock::time_point> began;
  };

  /// The ranks that hold up `table`, if need be through other groups, and wait for nobody.
  std::vector<int> find_stragglers(const Table& table) const;

  int size_;
  Seconds deadline_;
  std::map<std::string, Table> tables_;
};

}  // namespace stepgraph::ranks

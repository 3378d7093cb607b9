#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>

#include "ranks/hub.hpp"
#include "stepgraph/error.hpp"

namespace stepgraph::ranks {

/// A rank's line to the others, on the host. See Note [Gathers]. One thread at a time may gather,
/// and any may make the other calls.
class Channel {
 public:
  using Seconds = std::chrono::duration<double>;

  /// Waits for all ranks. Rank 0 listens at the world's port, unless it is given a `listener`.
  Channel(const World& world, Seconds deadline, Socket listener = {});
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  Seconds deadline() const { return deadline_; }

  /// Takes the rank `place` in a sub-group. All of its ranks must have joined before one gathers.
  void join(const std::string& group, int place, int size);
  void leave(const std::string& group);
  /// Returns the statement of every rank of `group`, each cut to `most_statement_bytes`. Throws
  /// RankError.
  std::vector<std::string> gather(const std::string& statement, const std::string& group = "");

  /// Tells every rank, this one too, that this one cannot go on.
  void fail(const std::string& reason);
  /// Throws the job's first failure, if there has been one.
  void poll() const;
  /// Waits at most `time` for a failure, and says whether there has been one.
  bool await_failure(Seconds time) const;

 private:
  void listen(const std::stop_token& stop);
  void note_failure(const RankError& failure);

  int rank_;
  std::size_t size_;
  Seconds deadline_;
  std::optional<Hub> hub_;
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  Socket socket_;
  std::size_t awaited_ = 0;  ///< The size of the group that gathers.
  std::map<std::string, std::size_t> sizes_;
  std::optional<std::vector<std::string>> heard_;
  std::optional<RankError> failure_;
  std::atomic<bool> has_failed_{false};
  bool hub_has_left_ = false;
  std::jthread thread_;
};

}  // namespace stepgraph::ranks

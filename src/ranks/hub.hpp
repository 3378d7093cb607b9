#pragma once

#include <chrono>
#include <list>
#include <thread>

#include "ranks/rounds.hpp"
#include "ranks/socket.hpp"
#include "stepgraph/world.hpp"

namespace stepgraph::ranks {

// Note [Gathers]
// Every rank, 0 included, connects to the hub, which is a thread of rank 0, and sends
//   hello JOB RANK SIZE     once,
//   join GROUP PLACE SIZE   for each sub-group that it is in,
//   say TEXT [GROUP]        once in each round of a group, by default that of all ranks,
//   leave GROUP             when it is done with a group,
//   fail RANK TEXT          if it cannot go on, or
//   bye                     when it is done with all.
// Once a group's ranks have all spoken in a round, the hub sends each of them `heard TEXT...`. It
// passes the first `fail` on to the whole job, and sends one itself when a rank vanishes, or misses
// a round's deadline. So ranks learn of a failure even while rank 0's own thread is stuck.

/// The most that a rank may say in a round.
inline constexpr std::size_t most_statement_bytes = 8192;

/// Its destructor waits for sub-groups that go on without rank 0.
class Hub {
 public:
  Hub(Socket listener, const World& world, std::chrono::duration<double> deadline);

 private:
  struct Member {
    Socket socket;
    bool arrived = false;
    bool left = false;
  };

  void serve(const std::stop_token& stop);
  void await_traffic() const;
  void accept_newcomers();
  void greet_newcomers();
  void hear(int rank, const std::vector<Message>& messages);
  void advance_rounds();
  void fail(int rank, const std::string& text);
  void tell_all(const Message& message) const;

  Socket listener_;
  std::string job_;
  /// Given up when descriptors run out, so that callers can still be told why.
  Socket spare_;
  std::list<Socket> newcomers_;
  std::vector<Member> members_;
  Rounds rounds_;
  Message failure_;
  std::jthread thread_;
};

}  // namespace stepgraph::ranks

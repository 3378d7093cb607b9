#pragma once

#include <chrono>
#include <deque>
#include <list>
#include <thread>

#include "ranks/socket.hpp"
#include "stepgraph/world.hpp"

namespace stepgraph::ranks {

// Note [Rounds]
// Every rank, 0 included, connects to the hub, which is a thread of rank 0, and sends
//   hello JOB RANK SIZE   once,
//   say TEXT              once in each round,
//   fail RANK TEXT        if it cannot go on, or
//   bye                   when it is done.
// Once all have spoken in a round, the hub sends each of them `heard TEXT...`. It passes on the
// first `fail`, and sends one itself when a rank vanishes, or misses a round's deadline. So ranks
// learn of a failure even while rank 0's own thread is stuck.

/// The most that a rank may say in a round.
inline constexpr std::size_t most_statement_bytes = 8192;

class Hub {
 public:
  Hub(Socket listener, const World& world, std::chrono::duration<double> deadline);

 private:
  using Clock = std::chrono::steady_clock;
  struct Member {
    Socket socket;
    std::deque<std::string> said;
    bool arrived = false;
    bool left = false;
  };

  void serve(const std::stop_token& stop);
  void await_traffic() const;
  void greet_newcomers();
  void hear(int rank, const std::vector<Message>& messages);
  void advance_round();
  void fail(int rank, const std::string& text);
  void tell_all(const Message& message) const;

  Socket listener_;
  std::string job_;
  std::chrono::duration<double> deadline_;
  std::list<Socket> newcomers_;
  std::vector<Member> members_;
  std::optional<Clock::time_point> round_began_;
  Message failure_;
  std::jthread thread_;
};

}  // namespace stepgraph::ranks

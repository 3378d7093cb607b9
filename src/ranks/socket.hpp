// Messages over TCP.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "ledger/descriptor.hpp"

namespace stepgraph::ranks {

/// A verb, and its arguments. On the wire: its size in bytes, then each part's size and bytes.
/// Sizes are 32 bits, little-endian.
using Message = std::vector<std::string>;

/// How often a thread that waits on sockets looks at the clock, and at whether it should stop.
inline constexpr std::chrono::milliseconds tick{20};

class Socket {
 public:
  Socket() = default;

  /// Port 0 takes any. Throws RankError.
  static Socket listen(int port, bool loopback_only);
  /// A closed socket if nothing answers now; `why` then says what went wrong. Throws RankError if
  /// this process has no descriptor left.
  static Socket connect(const std::string& host, int port, std::string& why);

  explicit operator bool() const { return static_cast<bool>(owned_); }
  int descriptor() const { return owned_.get(); }
  int port() const;
  Socket duplicate() const;
  /// A closed socket if nobody is waiting, or if there is no descriptor left for one who is.
  Socket accept(bool& is_exhausted) const;

  /// A failure shows at the other end, and in `receive`.
  void send(const Message& message) const;
  /// Returns the messages that have arrived, without waiting. It closes the socket once the other
  /// end has, or has sent something that is no message of at most `most_bytes`.
  std::vector<Message> receive(std::size_t most_bytes);

 private:
  explicit Socket(int descriptor);

  ledger::Descriptor owned_;
  std::string arrived_;
};

}  // namespace stepgraph::ranks

#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "ledger/descriptor.hpp"

namespace stepgraph::ledger {

/// A Unix datagram socket, whose messages can carry a file descriptor. Its name is an abstract one,
/// so no file is left behind, however the process ends.
class LocalSocket {
 public:
  static constexpr std::size_t most_bytes = 512;

  struct Datagram {
    std::string sender;
    std::string bytes;
    Descriptor attached;
    bool is_cut = false;  ///< It was too long, or this process had no room for its descriptor.
  };

  /// Throws Error.
  explicit LocalSocket(const std::string& name);

  int descriptor() const { return socket_.get(); }

  /// Sends to that socket, and from now on hears no other. It waits for room in the queue there,
  /// and `receive` for a message, for up to `patience`. Returns 0, or the `errno`.
  int ask(const std::string& name, std::string_view bytes, std::chrono::milliseconds patience);
  /// Never waits, and drops what cannot be delivered. A negative `attached` stands for none.
  void answer(const std::string& name, std::string_view bytes, int attached) const;
  /// Waits for a message. Returns nothing if none comes.
  std::optional<Datagram> receive() const;

 private:
  Descriptor socket_;
};

}  // namespace stepgraph::ledger

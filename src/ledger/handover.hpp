// Hands a file descriptor to another process of this machine, which knows only a short text.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "ledger/descriptor.hpp"

namespace stepgraph::ledger {

// Note [Handing over memory]
// CUDA exports virtual memory as a file descriptor. Taking one out of another process needs ptrace
// rights, which containers withhold, so a thread of the exporter sends it over a Unix socket. A
// handle has the socket's name, which anyone can list, and a secret, which only its holders know.
// The tensor's size and shape come with the answer, so no damaged handle can give a wrong tensor.

struct Parcel {
  Descriptor descriptor;
  std::string description;  ///< Of at most 512 bytes.
};

/// While it lives, whoever has its handle can fetch a copy of the parcel, any number of times.
/// All offers of a process share one thread, which ends with the last.
class Offer {
 public:
  explicit Offer(Parcel parcel);
  Offer(const Offer&) = delete;
  Offer& operator=(const Offer&) = delete;
  ~Offer();

  /// Printable, and without spaces.
  std::string handle() const;

 private:
  class Server;

  std::shared_ptr<Server> server_;
  std::string secret_;
};

/// Throws UsageError for a text that is no handle, and Error if the offer cannot be had.
Parcel fetch_parcel(const std::string& handle, std::chrono::milliseconds patience);

}  // namespace stepgraph::ledger

// How the ranks of a borrowed communicator find each other on the host.
#pragma once

#include <array>
#include <cstdint>

#include "ranks/environment.hpp"
#include "ranks/socket.hpp"
#include "stepgraph/world.hpp"

namespace stepgraph::ranks {

/// What rank 0 of the communicator tells the others through it.
struct Invitation {
  using Text = std::array<char, 256>;

  Text host;
  Text failure;  ///< Why it cannot listen, or empty.
  std::uint64_t job;
  std::int32_t port;
  bool is_at_master_address;  ///< It is the launcher's rank 0 as well.
};

/// On rank 0: opens `listener`. A failure goes into the invitation, for which the others wait.
Invitation invite(const Environment& environment, Socket& listener);
/// On every rank. Throws RankError with rank 0's failure.
World accept(const Invitation& invitation, const Environment& environment, int rank, int size);

}  // namespace stepgraph::ranks

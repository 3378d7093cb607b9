#include "ranks/invitation.hpp"

#include <unistd.h>

#include <random>

#include "ranks/launcher.hpp"
#include "stepgraph/error.hpp"

namespace stepgraph::ranks {
namespace {

Invitation::Text host_name() {
  Invitation::Text name{};
  gethostname(name.data(), name.size() - 1);
  return name;
}

// A job may borrow several communicators at once, whose first ranks share a machine.
Socket listen_preferably_at(int port) {
  try {
    return Socket::listen(port, false);
  } catch (const RankError&) {
    return Socket::listen(0, false);
  }
}

}  // namespace

Invitation invite(const Environment& environment, Socket& listener) {
  Invitation invitation{};
  invitation.host = host_name();
  std::random_device random;
  invitation.job = std::uniform_int_distribution<std::uint64_t>{}(random);
  invitation.is_at_master_address = is_first_of_launcher(environment);
  try {
    listener = listen_preferably_at(environment.port("STEPGRAPH_PORT").value_or(0));
    invitation.port = listener.port();
  } catch (const Error& error) {
    std::string_view{error.what()}.copy(invitation.failure.data(), invitation.failure.size() - 1);
  }
  return invitation;
}

World accept(const Invitation& invitation, const Environment& environment, int rank, int size) {
  if (invitation.failure[0] != '\0') throw RankError{invitation.failure.data(), 0};
  World world;
  world.rank = rank;
  world.size = size;
  world.port = invitation.port;
  world.job = std::to_string(invitation.job);
  const std::string master = environment.text("MASTER_ADDR");
  if (invitation.is_at_master_address && !master.empty() && !is_loopback(master)) {
    world.host = master;
  } else if (invitation.host != host_name()) {
    world.host = invitation.host.data();
  }
  return world;
}

}  // namespace stepgraph::ranks

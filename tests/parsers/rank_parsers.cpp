// What a rank reads from its launcher and from the other ranks.
#include <poll.h>
#include <sys/socket.h>

#include <map>
#include <sstream>
#include <stdexcept>

#include "parsers.hpp"
#include "ranks/hub.hpp"
#include "ranks/launcher.hpp"

namespace {

using namespace stepgraph;
using ranks::Socket;

/// Each line is NAME=VALUE.
void read_launcher(const std::string& bytes) {
  std::map<std::string, std::string> variables;
  std::istringstream lines{bytes};
  for (std::string name; std::getline(lines, name, '=');) std::getline(lines, variables[name]);
  ranks::read_world([&](const char* name) { return variables[name].c_str(); });
}

/// A connection on the loopback, which has sent `bytes` and waits to be accepted.
Socket call(const Socket& listener, const std::string& bytes) {
  std::string why;
  Socket caller = Socket::connect(World{}.host, listener.port(), why);
  const linger reset{.l_onoff = 1, .l_linger = 0};  // Or closed connections would use up the ports.
  pollfd waiting{listener.descriptor(), POLLIN, 0};
  if (setsockopt(caller.descriptor(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset) != 0 ||
      send(caller.descriptor(), bytes.data(), bytes.size(), 0) != std::ssize(bytes) ||
      poll(&waiting, 1, -1) != 1) {
    throw std::logic_error{"cannot send the input: " + why};
  }
  return caller;
}

void read_messages(const std::string& bytes) {
  if (bytes.empty()) return;
  const Socket listener = Socket::listen(0, true);
  const Socket caller = call(listener, bytes);
  bool is_exhausted = false;
  Socket socket = listener.accept(is_exhausted);
  std::string arrived(bytes.size(), '\0');
  recv(socket.descriptor(), arrived.data(), arrived.size(), MSG_PEEK | MSG_WAITALL);
  if (socket.receive(ranks::most_statement_bytes).empty() || !socket) {
    throw std::runtime_error{"these are not messages"};
  }
}

/// A hub that is stopped at once still takes one turn.
void serve_messages(const std::string& bytes) {
  for (const int size : {1, 2}) {
    Socket listener = Socket::listen(0, true);
    const Socket caller = call(listener, bytes);
    World world;
    world.job = "job";
    world.size = size;
    const ranks::Hub hub{std::move(listener), world, {}};
  }
  read_messages(bytes);
}

std::string example_messages() {
  const auto sized = [](const std::string& bytes) {
    return static_cast<char>(bytes.size()) + std::string(3, '\0') + bytes;
  };
  return sized(sized("hello") + sized("job") + sized("0") + sized("1")) +
         sized(sized("say") + sized("ready")) +
         sized(sized("join") + sized("g") + sized("0") + sized("1")) +
         sized(sized("say") + sized("ready") + sized("g")) + sized(sized("leave") + sized("g")) +
         sized(sized("fail") + sized("0") + sized("why")) + sized(sized("bye"));
}

}  // namespace

std::vector<Parser> rank_parsers() {
  return {{"launcher", read_launcher,
           "SLURM_PROCID=1\nSLURM_NTASKS=4\nSLURM_LOCALID=0\nSLURM_JOB_NODELIST=g[03-08,11],b\n"},
          {"messages", serve_messages, example_messages()}};
}

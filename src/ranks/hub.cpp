#include "ranks/hub.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/resource.h>

#include <algorithm>
#include <charconv>

namespace stepgraph::ranks {
namespace {

constexpr std::size_t most_message_bytes = 2 * most_statement_bytes;

/// -1 for anything but a number.
int to_rank(const std::string& text) {
  int rank = -1;
  std::from_chars(text.data(), text.data() + text.size(), rank);
  return rank;
}

/// The usual soft limit is 1,024, and rank 0 holds a connection to every rank.
void make_room_for_descriptors(int count) {
  constexpr rlim_t for_other_uses = 1024;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  const rlim_t wanted = std::min(limit.rlim_max, static_cast<rlim_t>(count) + for_other_uses);
  if (limit.rlim_cur >= wanted) return;
  limit.rlim_cur = wanted;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

Hub::Hub(Socket listener, const World& world, std::chrono::duration<double> deadline)
    : listener_{std::move(listener)},
      job_{world.job},
      spare_{listener_.duplicate()},
      members_(static_cast<std::size_t>(world.size)),
      rounds_{world.size, deadline} {
  make_room_for_descriptors(world.size);
  thread_ = std::jthread{[this](const std::stop_token& stop) { serve(stop); }};
}

void Hub::serve(const std::stop_token& stop) {
  // One more turn after the stop passes on rank 0's last word.
  for (bool is_last = false; !is_last;) {
    is_last = stop.stop_requested() && !(failure_.empty() && rounds_.goes_on_without_rank_0());
    if (!is_last) await_traffic();
    greet_newcomers();
    for (int rank = 0; rank < std::ssize(members_); ++rank) {
      if (Socket& socket = members_[rank].socket) hear(rank, socket.receive(most_message_bytes));
    }
    advance_rounds();
  }
  tell_all({"bye"});
}

void Hub::await_traffic() const {
  std::vector<pollfd> watched{{listener_.descriptor(), POLLIN, 0}};
  for (const Socket& socket : newcomers_) watched.push_back({socket.descriptor(), POLLIN, 0});
  for (const Member& member : members_) {
    if (member.socket) watched.push_back({member.socket.descriptor(), POLLIN, 0});
  }
  poll(watched.data(), watched.size(), static_cast<int>(tick.count()));
}

void Hub::accept_newcomers() {
  bool is_exhausted = false;
  while (Socket socket = listener_.accept(is_exhausted)) newcomers_.push_back(std::move(socket));
  if (!is_exhausted) return;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  fail(0, fmt::format("rank 0 has run out of file descriptors: it needs one for each of {} ranks, "
                      "and may open {} in all; raise `ulimit -n`",
                      members_.size(), limit.rlim_cur));
  spare_ = {};
  while (const Socket socket = listener_.accept(is_exhausted)) socket.send(failure_);
}

void Hub::greet_newcomers() {
  if (!listener_) return;
  accept_newcomers();
  for (Socket& socket : newcomers_) {
    std::vector<Message> messages = socket.receive(most_message_bytes);
    if (messages.empty()) continue;
    Socket newcomer = std::move(socket);
    const Message hello = messages.front();
    if (hello.size() != 4 || hello[0] != "hello" || hello[1] != job_) {
      newcomer.send({"fail", "-1",
                     "another job listens at rank 0's port; set STEPGRAPH_PORT to another, or "
                     "STEPGRAPH_JOB to one name if these ranks belong together"});
      continue;
    }
    const int rank = to_rank(hello[2]);
    if (to_rank(hello[3]) != std::ssize(members_) || rank < 0 || rank >= std::ssize(members_)) {
      fail(rank, fmt::format("rank {} counts {} ranks, and rank 0 counts {}", rank, hello[3],
                             members_.size()));
    } else if (members_[rank].arrived) {
      fail(rank, fmt::format("two processes have the rank {}", rank));
    }
    if (!failure_.empty()) {
      newcomer.send(failure_);
      continue;
    }
    members_[rank].socket = std::move(newcomer);
    members_[rank].arrived = true;
    messages.erase(messages.begin());
    hear(rank, messages);
  }
  std::erase_if(newcomers_, [](const Socket& socket) { return !socket; });
  if (std::ranges::all_of(members_, &Member::arrived)) {
    listener_ = {};  // The port is free for the job's next group.
    spare_ = {};
    newcomers_.clear();
  }
}

void Hub::hear(int rank, const std::vector<Message>& messages) {
  Member& member = members_[rank];
  for (const Message& message : messages) {
    const std::string& verb = message[0];
    if (verb == "say" && message.size() >= 2) {
      rounds_.say(rank, message.size() > 2 ? message[2] : "", message[1]);
    } else if (verb == "join" && message.size() == 4) {
      rounds_.join(rank, message[1], to_rank(message[2]), to_rank(message[3]));
    } else if (verb == "leave" && message.size() == 2) {
      rounds_.leave(rank, message[1]);
    } else if (verb == "fail" && message.size() == 3) {
      advance_rounds();  // What it said before that still counts.
      fail(to_rank(message[1]), message[2]);
    } else if (verb == "bye") {
      member.left = true;
      rounds_.leave_all(rank);
    }
  }
  if (!member.socket && !member.left) {
    fail(rank, fmt::format("rank {} is gone: its process died, or its connection broke", rank));
  }
}

void Hub::advance_rounds() {
  if (!failure_.empty()) return;
  for (auto& [ranks, heard] : rounds_.take_finished()) {
    heard.insert(heard.begin(), "heard");
    for (const int rank : ranks) members_[rank].socket.send(heard);
  }
  if (const auto failure = rounds_.find_failure(listener_ ? "arrive" : "catch up")) {
    fail(failure->rank(), failure->what());
  }
}

void Hub::fail(int rank, const std::string& text) {
  if (!failure_.empty()) return;
  failure_ = {"fail", std::to_string(rank), text};
  tell_all(failure_);
}

void Hub::tell_all(const Message& message) const {
  for (const Member& member : members_) member.socket.send(message);
}

}  // namespace stepgraph::ranks

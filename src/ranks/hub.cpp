#include "ranks/hub.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <poll.h>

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

std::string name_ranks(const std::vector<int>& ranks) {
  constexpr std::ptrdiff_t most_named = 16;
  const std::ptrdiff_t more = std::max<std::ptrdiff_t>(std::ssize(ranks) - most_named, 0);
  return fmt::format("rank{} {}{}", ranks.size() > 1 ? "s" : "",
                     fmt::join(ranks.begin(), ranks.end() - more, ", "),
                     more > 0 ? fmt::format(" and {} more", more) : "");
}

}  // namespace

Hub::Hub(Socket listener, const World& world, std::chrono::duration<double> deadline)
    : listener_{std::move(listener)},
      job_{world.job},
      deadline_{deadline},
      members_(static_cast<std::size_t>(world.size)),
      thread_{[this](const std::stop_token& stop) { serve(stop); }} {}

void Hub::serve(const std::stop_token& stop) {
  // One more turn after the stop passes on rank 0's last word.
  for (bool is_last = false; !is_last;) {
    is_last = stop.stop_requested();
    if (!is_last) await_traffic();
    greet_newcomers();
    for (int rank = 0; rank < std::ssize(members_); ++rank) {
      if (Socket& socket = members_[rank].socket) hear(rank, socket.receive(most_message_bytes));
    }
    advance_round();
  }
  tell_all({"bye"});
}

void Hub::await_traffic() const {
  std::vector<pollfd> watched{{listener_.descriptor(), POLLIN, 0}};
  for (const Socket& socket : newcomers_) watched.push_back({socket.descriptor(), POLLIN, 0});
  for (const Member& member : members_) watched.push_back({member.socket.descriptor(), POLLIN, 0});
  poll(watched.data(), watched.size(), static_cast<int>(tick.count()));
}

void Hub::greet_newcomers() {
  if (!listener_) return;
  while (Socket socket = listener_.accept()) newcomers_.push_back(std::move(socket));
  for (Socket& socket : newcomers_) {
    std::vector<Message> messages = socket.receive(most_message_bytes);
    if (messages.empty()) continue;
    Socket newcomer = std::move(socket);
    const Message hello = messages.front();
    if (hello.size() != 4 || hello[0] != "hello" || hello[1] != job_) {
      newcomer.send({"fail", "-1", "another job listens at rank 0's port; set STEPGRAPH_PORT"});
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
    newcomers_.clear();
  }
}

void Hub::hear(int rank, const std::vector<Message>& messages) {
  Member& member = members_[rank];
  for (const Message& message : messages) {
    if (message[0] == "say" && message.size() == 2) member.said.push_back(message[1]);
    if (message[0] == "fail" && message.size() == 3) {
      advance_round();  // What it said before that still counts.
      fail(to_rank(message[1]), message[2]);
    }
    member.left |= message[0] == "bye";
  }
  if (!member.socket && !member.left) {
    fail(rank, fmt::format("rank {} is gone: its process died, or its connection broke", rank));
  }
}

void Hub::advance_round() {
  std::vector<int> silent;
  for (int rank = 0; rank < std::ssize(members_); ++rank) {
    if (members_[rank].said.empty()) silent.push_back(rank);
  }
  if (silent.size() == members_.size() || !failure_.empty()) return;
  if (silent.empty()) {
    Message heard{"heard"};
    for (Member& member : members_) {
      heard.push_back(std::move(member.said.front()));
      member.said.pop_front();
    }
    round_began_.reset();
    return tell_all(heard);
  }
  for (const int rank : silent) {
    if (!members_[rank].left) continue;
    return fail(rank, fmt::format("rank {} has ended, and the others still wait for it", rank));
  }
  if (!round_began_) round_began_ = Clock::now();
  if (Clock::now() - *round_began_ < deadline_) return;
  fail(silent.front(), fmt::format("{} did not {} within {:g} s", name_ranks(silent),
                                   listener_ ? "arrive" : "catch up", deadline_.count()));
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

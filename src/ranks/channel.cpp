#include "ranks/channel.hpp"

#include <fmt/format.h>
#include <poll.h>

#include <charconv>
#include <utility>

namespace stepgraph::ranks {
namespace {

using Clock = std::chrono::steady_clock;

Socket reach_hub(const std::string& host, int port, Channel::Seconds deadline) {
  std::string why;
  for (const auto began = Clock::now(); Clock::now() - began < deadline;) {
    if (Socket socket = Socket::connect(host, port, why)) return socket;
    std::this_thread::sleep_for(tick);
  }
  throw RankError{fmt::format("rank 0 did not arrive within {:g} s: port {} of {}: {}",
                              deadline.count(), port, host, why),
                  0};
}

}  // namespace

Channel::Channel(const World& world, Seconds deadline, Socket listener)
    : rank_{world.rank}, size_{static_cast<std::size_t>(world.size)}, deadline_{deadline} {
  const std::string loopback = World{}.host;
  sizes_[""] = size_;
  if (rank_ == 0) {
    if (!listener) listener = Socket::listen(world.port, world.host == loopback);
    // First, because the hub may take the last descriptor.
    socket_ = reach_hub(loopback, listener.port(), deadline);
    hub_.emplace(std::move(listener), world, deadline);
  } else {
    socket_ = reach_hub(world.host, world.port, deadline);
  }
  socket_.send({"hello", world.job, std::to_string(rank_), std::to_string(size_)});
  thread_ = std::jthread{[this](const std::stop_token& stop) { listen(stop); }};
  gather("");
}

Channel::~Channel() {
  const std::lock_guard lock{mutex_};
  socket_.send({"bye"});
}

void Channel::listen(const std::stop_token& stop) {
  for (pollfd watched{socket_.descriptor(), POLLIN, 0}; !stop.stop_requested();) {
    if (::poll(&watched, 1, static_cast<int>(tick.count())) <= 0) continue;
    const std::lock_guard lock{mutex_};
    for (Message& message : socket_.receive((size_ + 1) * 2 * most_statement_bytes)) {
      if (message[0] == "heard" && message.size() == awaited_ + 1) {
        heard_.emplace(message.begin() + 1, message.end());
      } else if (message[0] == "fail" && message.size() == 3) {
        int rank = -1;
        std::from_chars(message[1].data(), message[1].data() + message[1].size(), rank);
        note_failure({message[2], rank});
      }
      hub_has_left_ |= message[0] == "bye";
    }
    changed_.notify_all();
    if (socket_) continue;
    if (!hub_has_left_)
      note_failure({"rank 0 is gone: its process died, or its connection broke", 0});
    return;
  }
}

void Channel::note_failure(const RankError& failure) {
  if (!failure_) failure_ = failure;
  has_failed_ = true;
  changed_.notify_all();
}

void Channel::join(const std::string& group, int place, int size) {
  const std::lock_guard lock{mutex_};
  sizes_[group] = static_cast<std::size_t>(size);
  socket_.send({"join", group, std::to_string(place), std::to_string(size)});
}

void Channel::leave(const std::string& group) {
  const std::lock_guard lock{mutex_};
  if (sizes_.erase(group) > 0) socket_.send({"leave", group});
}

std::vector<std::string> Channel::gather(const std::string& statement, const std::string& group) {
  std::unique_lock lock{mutex_};
  if (failure_) throw RankError{*failure_};
  awaited_ = sizes_.at(group);
  socket_.send({"say", statement.substr(0, most_statement_bytes), group});
  // The hub's own deadline comes first, and names the rank.
  const Seconds patience = deadline_ * 1.05 + 10 * tick;
  changed_.wait_for(lock, patience, [this] { return heard_ || failure_ || hub_has_left_; });
  if (auto heard = std::exchange(heard_, std::nullopt)) return std::move(*heard);
  if (failure_) throw RankError{*failure_};
  const RankError silence{
      hub_has_left_ ? "rank 0 has ended, and the others still wait for it"
                    : fmt::format("rank 0 did not answer within {:g} s", deadline_.count()),
      0};
  note_failure(silence);
  throw RankError{silence};
}

void Channel::fail(const std::string& reason) {
  const std::string text =
      fmt::format("rank {} failed: {}", rank_, reason).substr(0, most_statement_bytes);
  const std::lock_guard lock{mutex_};
  if (!failure_) socket_.send({"fail", std::to_string(rank_), text});
  note_failure({text, rank_});
}

void Channel::poll() const {
  if (!has_failed_) return;
  const std::lock_guard lock{mutex_};
  if (failure_) throw RankError{*failure_};
}

bool Channel::await_failure(Seconds time) const {
  std::unique_lock lock{mutex_};
  return changed_.wait_for(lock, time, [this] { return failure_.has_value(); });
}

}  // namespace stepgraph::ranks

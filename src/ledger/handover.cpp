#include "ledger/handover.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <array>
#include <cerrno>
#include <map>
#include <mutex>
#include <random>
#include <system_error>
#include <thread>

#include "ledger/local_socket.hpp"
#include "stepgraph/error.hpp"

namespace stepgraph::ledger {
namespace {

// The number changes whenever the exchange or a parcel's description does.
constexpr std::string_view handle_prefix = "stepgraph-tensor-1:";
constexpr std::size_t id_digits = 32;

std::string random_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

std::string socket_name(std::string_view id) { return fmt::format("stepgraph-{}", id); }

[[noreturn]] void refuse_import(std::string_view why) {
  throw Error{fmt::format("cannot import a tensor: {}", why)};
}

}  // namespace

class Offer::Server {
 public:
  Server() {
    if (!stop_) throw Error{"could not export: " + std::generic_category().message(errno)};
    try {
      thread_ = std::thread{[this] { serve(); }};
    } catch (const std::system_error& error) {
      throw Error{fmt::format("could not start the thread that exports: {}", error.what())};
    }
  }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() {
    eventfd_write(stop_.get(), 1);
    thread_.join();
  }

  static std::shared_ptr<Server> of_this_process() {
    static std::mutex mutex;
    static std::weak_ptr<Server> running;
    const std::lock_guard lock{mutex};
    std::shared_ptr<Server> server = running.lock();
    if (!server) running = server = std::make_shared<Server>();
    return server;
  }

  const std::string& id() const { return id_; }

  void add(const std::string& secret, Parcel parcel) {
    const std::lock_guard lock{mutex_};
    parcels_.emplace(secret, std::move(parcel));
  }

  void remove(const std::string& secret) {
    const std::lock_guard lock{mutex_};
    parcels_.erase(secret);
  }

 private:
  void serve() {
    std::array<pollfd, 2> watched{{{stop_.get(), POLLIN, 0}, {socket_.descriptor(), POLLIN, 0}}};
    while (watched[0].revents == 0) {
      if (poll(watched.data(), watched.size(), -1) <= 0 || watched[1].revents == 0) continue;
      if (const auto request = socket_.receive()) answer(*request);
    }
  }

  void answer(const LocalSocket::Datagram& request) {
    const std::lock_guard lock{mutex_};
    const auto found = parcels_.find(request.bytes);
    if (found == parcels_.end()) return socket_.answer(request.sender, "unknown", -1);
    socket_.answer(request.sender, found->second.description, found->second.descriptor.get());
  }

  std::string id_ = random_id();
  LocalSocket socket_{socket_name(id_)};
  std::mutex mutex_;
  std::map<std::string, Parcel> parcels_;
  Descriptor stop_{eventfd(0, EFD_CLOEXEC)};
  std::thread thread_;
};

Offer::Offer(Parcel parcel) : server_{Server::of_this_process()}, secret_{random_id()} {
  server_->add(secret_, std::move(parcel));
}

Offer::~Offer() { server_->remove(secret_); }

std::string Offer::handle() const {
  return fmt::format("{}{}{}", handle_prefix, server_->id(), secret_);
}

Parcel fetch_parcel(const std::string& handle, std::chrono::milliseconds patience) {
  if (!handle.starts_with(handle_prefix) || handle.size() != handle_prefix.size() + 2 * id_digits ||
      handle.find_first_not_of("0123456789abcdef", handle_prefix.size()) != std::string::npos) {
    throw UsageError{
        fmt::format("cannot import a tensor: these {} bytes are not a handle from export_tensor, "
                    "in this release of stepgraph",
                    handle.size())};
  }
  const std::string_view ids = std::string_view{handle}.substr(handle_prefix.size());
  LocalSocket socket{socket_name(random_id())};
  const int problem =
      socket.ask(socket_name(ids.substr(0, id_digits)), ids.substr(id_digits), patience);
  if (problem == ECONNREFUSED) {
    refuse_import(
        "its exporter has freed it, has ended, or is on another machine or in another network "
        "namespace");
  }
  if (problem != 0 && problem != EAGAIN) refuse_import(std::generic_category().message(problem));
  auto reply = problem == 0 ? socket.receive() : std::nullopt;
  if (!reply) {
    refuse_import(fmt::format("its exporter did not answer within {:g} s",
                              std::chrono::duration<double>{patience}.count()));
  }
  if (reply->is_cut) refuse_import("this process has too many open files");
  if (!reply->attached) refuse_import("its exporter has freed it, or the handle is damaged");
  return {std::move(reply->attached), std::move(reply->bytes)};
}

}  // namespace stepgraph::ledger

#include "ranks/socket.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>
#include <string_view>
#include <system_error>
#include <utility>

#include "stepgraph/error.hpp"

namespace stepgraph::ranks {
namespace {

constexpr std::size_t size_bytes = 4;

std::string last_error() { return std::generic_category().message(errno); }

bool lacks_descriptors() { return errno == EMFILE || errno == ENFILE; }

void require_descriptors() {
  if (!lacks_descriptors()) return;
  throw RankError{"this rank has run out of file descriptors; raise `ulimit -n`", -1};
}

template <class Value>
void set_option(int descriptor, int level, int name, const Value& value) {
  setsockopt(descriptor, level, name, &value, sizeof value);
}

std::string with_size(std::string_view bytes) {
  std::string sized;
  for (std::size_t i = 0; i < size_bytes; ++i) sized += static_cast<char>(bytes.size() >> (8 * i));
  return sized.append(bytes);
}

/// Takes a size and that many bytes off the front of `bytes`, if they are all there.
std::optional<std::string_view> take_sized(std::string_view& bytes) {
  if (bytes.size() < size_bytes) return std::nullopt;
  std::size_t size = 0;
  for (std::size_t i = size_bytes; i-- > 0;)
    size = size << 8U | static_cast<unsigned char>(bytes[i]);
  if (bytes.size() - size_bytes < size) return std::nullopt;
  const std::string_view taken = bytes.substr(size_bytes, size);
  bytes.remove_prefix(size_bytes + size);
  return taken;
}

}  // namespace

Socket::Socket(int descriptor) : owned_{descriptor} {
  if (descriptor < 0) return;
  set_option(descriptor, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(descriptor, SOL_SOCKET, SO_SNDTIMEO, timeval{.tv_sec = 5, .tv_usec = 0});
}

Socket Socket::listen(int port, bool loopback_only) {
  constexpr int type = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;
  const auto listens = [](const Socket& listener, const auto& address) {
    set_option(listener.descriptor(), SOL_SOCKET, SO_REUSEADDR, 1);
    return bind(listener.descriptor(), reinterpret_cast<const sockaddr*>(&address),
                sizeof address) == 0 &&
           ::listen(listener.descriptor(), SOMAXCONN) == 0;
  };
  if (Socket both{loopback_only ? -1 : socket(AF_INET6, type, 0)}) {
    set_option(both.descriptor(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
    sockaddr_in6 address{};
    address.sin6_family = AF_INET6;
    address.sin6_port = htons(port);
    if (listens(both, address)) return both;
  }
  Socket listener{socket(AF_INET, type, 0)};
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  address.sin_addr.s_addr = htonl(loopback_only ? INADDR_LOOPBACK : INADDR_ANY);
  if (listener && listens(listener, address)) return listener;
  require_descriptors();
  throw RankError{fmt::format("rank 0 cannot listen on port {}: {}; set STEPGRAPH_PORT to another",
                              port, last_error()),
                  0};
}

Socket Socket::connect(const std::string& host, int port, std::string& why) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int status = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found)) {
    why = gai_strerror(status);
    return {};
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner{found, freeaddrinfo};
  for (; found != nullptr; found = found->ai_next) {
    Socket link{socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    if (link && ::connect(link.descriptor(), found->ai_addr, found->ai_addrlen) == 0) return link;
    require_descriptors();
    why = last_error();
  }
  return {};
}

int Socket::port() const {
  sockaddr_in6 address{};  // The port lies at the same place in both families.
  socklen_t size = sizeof address;
  getsockname(descriptor(), reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin6_port);
}

Socket Socket::duplicate() const { return Socket{fcntl(descriptor(), F_DUPFD_CLOEXEC, 0)}; }

Socket Socket::accept(bool& is_exhausted) const {
  const int accepted = accept4(descriptor(), nullptr, nullptr, SOCK_CLOEXEC);
  pollfd waiting{descriptor(), POLLIN, 0};
  is_exhausted = accepted < 0 && lacks_descriptors() && poll(&waiting, 1, 0) == 1;
  return Socket{accepted};
}

void Socket::send(const Message& message) const {
  if (!*this) return;
  std::string parts;
  for (const std::string& part : message) parts += with_size(part);
  const std::string bytes = with_size(parts);
  for (std::size_t sent = 0; sent < bytes.size();) {
    const ssize_t count = ::send(descriptor(), &bytes[sent], bytes.size() - sent, MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) {
      shutdown(descriptor(), SHUT_WR);
      return;
    }
    sent += static_cast<std::size_t>(count);
  }
}

std::vector<Message> Socket::receive(std::size_t most_bytes) {
  std::vector<Message> messages;
  std::array<char, 16384> buffer{};
  for (bool is_sound = true; *this;) {
    const ssize_t count = recv(descriptor(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (count > 0) arrived_.append(buffer.data(), static_cast<std::size_t>(count));
    std::string_view rest = arrived_;
    for (auto parts = take_sized(rest); parts && is_sound; parts = take_sized(rest)) {
      Message message;
      while (const auto part = take_sized(*parts)) message.emplace_back(*part);
      is_sound = parts->empty() && !message.empty();
      if (is_sound) messages.push_back(std::move(message));
    }
    arrived_.erase(0, arrived_.size() - rest.size());
    if (count <= 0 || !is_sound || arrived_.size() > most_bytes) *this = Socket{};
  }
  return messages;
}

}  // namespace stepgraph::ranks

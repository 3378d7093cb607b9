#include "ledger/local_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <system_error>

#include "stepgraph/error.hpp"

namespace stepgraph::ledger {
namespace {

/// An abstract name follows a zero byte, and its end is known from the address's size.
struct AbstractAddress {
  static constexpr socklen_t name_offset = offsetof(sockaddr_un, sun_path) + 1;

  AbstractAddress() = default;
  explicit AbstractAddress(const std::string& text)
      : size(name_offset + text.copy(fields.sun_path + 1, sizeof fields - name_offset)) {}

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&fields); }
  std::string name() const {
    if (size < name_offset || size > sizeof fields) return {};
    return {fields.sun_path + 1, size - name_offset};
  }

  sockaddr_un fields{AF_UNIX, {}};
  socklen_t size = sizeof fields;
};

struct alignas(cmsghdr) Attachment {
  std::array<char, CMSG_SPACE(sizeof(int))> bytes{};
};

msghdr header_for(AbstractAddress& address, iovec& data, Attachment* attachment) {
  msghdr header{};
  header.msg_name = address.get();
  header.msg_namelen = address.size;
  header.msg_iov = &data;
  header.msg_iovlen = 1;
  header.msg_control = attachment;
  header.msg_controllen = attachment != nullptr ? CMSG_LEN(sizeof(int)) : 0;
  return header;
}

}  // namespace

LocalSocket::LocalSocket(const std::string& name)
    : socket_{socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)} {
  AbstractAddress address{name};
  if (socket_ && bind(descriptor(), address.get(), address.size) == 0) return;
  throw Error{"could not open a Unix socket: " + std::generic_category().message(errno)};
}

int LocalSocket::ask(const std::string& name, std::string_view bytes,
                     std::chrono::milliseconds patience) {
  const timeval limit{.tv_sec = patience.count() / 1000, .tv_usec = patience.count() % 1000 * 1000};
  AbstractAddress address{name};
  const bool is_sent =
      setsockopt(descriptor(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) == 0 &&
      setsockopt(descriptor(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0 &&
      connect(descriptor(), address.get(), address.size) == 0 &&
      TEMP_FAILURE_RETRY(send(descriptor(), bytes.data(), bytes.size(), MSG_NOSIGNAL)) >= 0;
  return is_sent ? 0 : errno;
}

void LocalSocket::answer(const std::string& name, std::string_view bytes, int attached) const {
  AbstractAddress address{name};
  iovec data{const_cast<char*>(bytes.data()), bytes.size()};
  Attachment attachment;
  const msghdr header = header_for(address, data, attached >= 0 ? &attachment : nullptr);
  if (cmsghdr* rights = CMSG_FIRSTHDR(&header)) {
    rights->cmsg_len = CMSG_LEN(sizeof attached);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &attached, sizeof attached);
  }
  sendmsg(descriptor(), &header, MSG_DONTWAIT | MSG_NOSIGNAL);
}

std::optional<LocalSocket::Datagram> LocalSocket::receive() const {
  AbstractAddress address;
  std::array<char, most_bytes> buffer{};
  iovec data{buffer.data(), buffer.size()};
  Attachment attachment;
  msghdr header = header_for(address, data, &attachment);
  const ssize_t count = TEMP_FAILURE_RETRY(recvmsg(descriptor(), &header, MSG_CMSG_CLOEXEC));
  if (count < 0) return std::nullopt;
  int number = -1;
  const cmsghdr* rights = CMSG_FIRSTHDR(&header);
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS &&
      rights->cmsg_len == CMSG_LEN(sizeof number)) {
    std::memcpy(&number, CMSG_DATA(rights), sizeof number);
  }
  Descriptor attached{number};
  address.size = header.msg_namelen;
  return Datagram{address.name(), std::string(buffer.data(), count), std::move(attached),
                  (header.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) != 0};
}

}  // namespace stepgraph::ledger

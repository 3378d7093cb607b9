#include "restart/descriptor.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace train {

Descriptor::Descriptor(std::string path, int flags)
    : path_{std::move(path)}, number_{open(path_.c_str(), flags | O_CLOEXEC, 0666)} {
  if (number_ < 0) fail("open");
}

Descriptor::~Descriptor() { close(number_); }

void Descriptor::fail(const char* action) const {
  const int cause = errno;
  throw std::system_error{cause, std::generic_category(),
                          fmt::format("cannot {} {}", action, path_)};
}

bool Descriptor::is_regular() const {
  struct stat own{};
  if (fstat(number_, &own) != 0) fail("examine");
  return S_ISREG(own.st_mode);
}

bool Descriptor::has_its_name() const {
  struct stat own{};
  struct stat named{};
  if (fstat(number_, &own) != 0) fail("examine");
  return stat(path_.c_str(), &named) == 0 && named.st_dev == own.st_dev &&
         named.st_ino == own.st_ino;
}

bool Descriptor::try_lock() {
  if (flock(number_, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK) fail("lock");
  return false;
}

void Descriptor::write(Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(number_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail("write");
    if (written > 0) bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
}

void Descriptor::truncate(std::size_t size) {
  if (ftruncate(number_, static_cast<off_t>(size)) != 0) fail("shorten");
}

void Descriptor::sync() {
  if (fsync(number_) != 0 && errno != EINVAL) fail("write");
}

}  // namespace train

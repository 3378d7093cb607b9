#include "ring.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <system_error>
#include <thread>
#include <utility>

namespace stepgraph::check {
namespace {

constexpr std::uint64_t capacity = 8 << 20;

void require(bool succeeded, const std::string& action) {
  if (!succeeded) throw std::system_error{errno, std::generic_category(), "cannot " + action};
}

/// The kernel drops this kind of lock when its process ends, and a forked child does not share it.
struct flock whole_file_lock() {
  struct flock lock{};
  lock.l_type = F_WRLCK;
  lock.l_whence = SEEK_SET;
  return lock;
}

}  // namespace

struct Ring::Shared {
  alignas(64) std::atomic<std::uint64_t> written;
  alignas(64) std::atomic<std::uint64_t> consumed;
  alignas(64) std::array<char, capacity> bytes;
};

void Ring::map() {
  void* memory = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file_, 0);
  require(memory != MAP_FAILED, "map a trace buffer");
  shared_ = static_cast<Shared*>(memory);
}

Ring Ring::create(const std::filesystem::path& folder) {
  std::string path = folder / (std::to_string(getpid()) + "-XXXXXX");
  Ring ring{mkostemp(path.data(), O_CLOEXEC)};
  require(ring.file_ >= 0, "create " + path);
  // Reserved now, because a full disk would later be a SIGBUS in the user's program.
  errno = posix_fallocate(ring.file_, 0, sizeof(Shared));
  require(errno == 0, "reserve space for " + path);
  struct flock lock = whole_file_lock();
  require(fcntl(ring.file_, F_SETLK, &lock) == 0, "lock " + path);
  ring.map();
  require(rename(path.c_str(), (path + ".ring").c_str()) == 0, "rename " + path);
  return ring;
}

Ring Ring::adopt(const std::filesystem::path& path) {
  Ring ring{open(path.c_str(), O_RDWR | O_CLOEXEC)};
  require(ring.file_ >= 0, "open " + path.string());
  if (std::filesystem::file_size(path) != sizeof(Shared)) {
    throw std::system_error{EINVAL, std::generic_category(), "cannot use " + path.string()};
  }
  ring.map();
  std::filesystem::remove(path);
  return ring;
}

Ring::Ring(Ring&& other) noexcept
    : file_{std::exchange(other.file_, -1)}, shared_{std::exchange(other.shared_, nullptr)} {}

Ring::~Ring() {
  if (shared_) munmap(shared_, sizeof(Shared));
  if (file_ >= 0) close(file_);
}

bool Ring::write(std::string_view bytes, pid_t reader) {
  while (!bytes.empty()) {
    const std::uint64_t written = shared_->written.load(std::memory_order_relaxed);
    const std::uint64_t room = capacity - (written - shared_->consumed.load());
    if (room == 0) {
      if (kill(reader, 0) != 0 && errno == ESRCH) return false;
      std::this_thread::sleep_for(std::chrono::microseconds{200});
      continue;
    }
    const std::uint64_t at = written % capacity;
    const auto count = std::min<std::uint64_t>({bytes.size(), room, capacity - at});
    std::memcpy(&shared_->bytes[at], bytes.data(), count);
    shared_->written.store(written + count, std::memory_order_release);
    bytes.remove_prefix(count);
  }
  return true;
}

void Ring::read(std::string& bytes) {
  constexpr std::uint64_t most = 1 << 20;
  const std::uint64_t consumed = shared_->consumed.load(std::memory_order_relaxed);
  const std::uint64_t at = consumed % capacity;
  const std::uint64_t count = std::min({shared_->written.load() - consumed, capacity - at, most});
  bytes.assign(&shared_->bytes[at], count);
  shared_->consumed.store(consumed + count, std::memory_order_release);
}

pid_t Ring::writer() const {
  struct flock lock = whole_file_lock();
  return fcntl(file_, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : 0;
}

}  // namespace stepgraph::check

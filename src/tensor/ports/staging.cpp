#include "tensor/ports/staging.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <map>
#include <mutex>

namespace stepgraph::detail {

/// Pinning takes a millisecond, and freeing waits for the device, so blocks are kept by size.
struct Staging::Blocks {
  std::mutex mutex;
  std::multimap<std::size_t, cuda::Pinned> free;
  std::atomic<std::size_t> used_bytes{0};
};

Staging::Staging() : blocks_{std::make_shared<Blocks>()} {}

std::shared_ptr<Storage> Staging::copy_of(std::span<const std::byte> bytes, Device& device) {
  constexpr std::size_t least_bytes = 4096;
  const std::size_t size = std::bit_ceil(std::max(bytes.size(), least_bytes));
  std::unique_lock lock{blocks_->mutex};
  auto kept = blocks_->free.extract(size);
  lock.unlock();
  const cuda::RelaxedCaptureMode relaxed;
  cuda::Pinned block = kept ? std::move(kept.mapped()) : cuda::make_pinned(size);
  std::byte* memory = block.get();
  std::ranges::copy(bytes, memory);
  blocks_->used_bytes += size;
  const auto give_back = [blocks = blocks_, size, free = block.get_deleter()](std::byte* used) {
    const std::lock_guard giving{blocks->mutex};
    blocks->used_bytes -= size;
    blocks->free.emplace(size, cuda::Pinned{used, free});
  };
  auto storage = std::make_shared<BorrowedStorage>(
      "staged upload", memory, bytes.size(), std::shared_ptr<void>{block.release(), give_back});
  storage->note_user(device);
  return storage;
}

std::size_t Staging::used_bytes() const { return blocks_->used_bytes; }

void Staging::release_unused() {
  const std::lock_guard lock{blocks_->mutex};
  blocks_->free.clear();
}

}  // namespace stepgraph::detail

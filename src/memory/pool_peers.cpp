// The part of the Pool that other devices and other processes reach.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "memory/pool.hpp"
#include "memory/storage.hpp"
#include "stepgraph/error.hpp"

namespace stepgraph::detail {

std::shared_ptr<PeerPages> Pool::allocate_shareable(Storage& storage, const std::string& tag) {
  const Lock lock{mutex_};
  require_unpaused(storage, tag);
  const std::size_t bytes =
      ledger::round_up(ledger::block_bytes(storage.bytes()),
                       PhysicalMemory::granularity(device_, PhysicalMemory::Sharing::exportable));
  const auto try_allocate = [&]() -> std::shared_ptr<PeerPages> {
    if (bytes > device_bytes_ || reserved_bytes() + bytes > limit_) return nullptr;
    auto fresh = std::make_shared<PeerPages>(device_, bytes);
    return fresh->memory ? fresh : nullptr;
  };
  std::shared_ptr<PeerPages> pages = try_allocate();
  if (!pages) {
    release_unused();
    pages = try_allocate();
  }
  if (!pages) out_of_memory(storage.describe(), bytes, nullptr);
  add_peer_block(pages, storage, tag);
  lasting_bytes_ += storage.bytes();
  live_peak_bytes_ = std::max(live_peak_bytes_, lasting_bytes_);
  history_.mapped(pages->range(), std::array{pages->range()});
  history_.allocated(pages->range().begin, storage.bytes(), storage.name(), tag);
  return pages;
}

std::shared_ptr<PeerPages> Pool::import_pages(Storage& storage, const std::string& tag,
                                              const ledger::Descriptor& exported,
                                              std::size_t bytes) {
  const Lock lock{mutex_};
  require_unpaused(storage, tag);
  auto pages = std::make_shared<PeerPages>(device_, bytes, exported);
  try {
    add_peer_block(pages, storage, tag);
  } catch (const CudaError& error) {
    throw CudaError{fmt::format("{}; to import, GPU {} needs peer access to the exporter's GPU",
                                error.what(), device_),
                    error.code()};
  }
  return pages;
}

void Pool::add_peer_block(const std::shared_ptr<PeerPages>& pages, Storage& storage,
                          const std::string& tag) {
  for (const int peer : opened_to(tag)) pages->addresses.open_to(peer);
  pages->map();
  peer_blocks_.emplace(
      pages->range().begin,
      PeerBlock{{storage.bytes(), storage.name(), storage.weak_from_this()}, tag, pages});
}

std::vector<std::shared_ptr<Storage>> Pool::peer_storages() const {
  const Lock lock{mutex_};
  std::vector<std::shared_ptr<Storage>> alive;
  for (const auto& [address, peer] : peer_blocks_) {
    if (auto storage = peer.block.storage.lock()) alive.push_back(std::move(storage));
  }
  return alive;
}

void Pool::forget(const PeerPages& pages) {
  const Lock lock{mutex_};
  const auto entry = peer_blocks_.extract(pages.range().begin);
  if (pages.is_imported) return;
  lasting_bytes_ -= entry.mapped().block.requested;
  history_.freed(entry.key(), entry.mapped().block.requested);
  history_.mapped(pages.range(), {});
}

const Pool::PeerBlock* Pool::peer_block_at(std::uintptr_t address) const {
  const auto after = peer_blocks_.upper_bound(address);
  if (after == peer_blocks_.begin()) return nullptr;
  const PeerBlock& candidate = std::prev(after)->second;
  return address < candidate.pages->range().end ? &candidate : nullptr;
}

const Pool::PeerBlock* Pool::peer_block_of(const std::string& tag) const {
  for (const auto& [address, shared] : peer_blocks_) {
    if (shared.tag == tag) return &shared;
  }
  return nullptr;
}

std::set<int> Pool::opened_to(const std::string& tag) const {
  const auto region = regions_.find(tag);
  return region != regions_.end() ? region->second.addresses().peers() : std::set<int>{};
}

void Pool::open(const std::string& tag, int peer) {
  const Lock lock{mutex_};
  if (tag == temporaries_tag) {
    throw UsageError{"temporaries cannot be opened to a device: a step reuses their memory"};
  }
  Region& region = peer_block_of(tag) != nullptr ? region_for(tag) : pausable_region(tag);
  if (region.paused()) {
    throw UsageError{fmt::format("cannot open tag '{}' to GPU {}: it is paused", tag, peer)};
  }
  for (auto& [address, shared] : peer_blocks_) {
    if (shared.tag == tag) shared.pages->addresses.open_to(peer);
  }
  region.addresses().open_to(peer);
}

void Pool::require_no_peers(const std::string& tag) const {
  if (const std::set<int> peers = opened_to(tag); !peers.empty()) {
    throw UsageError{
        fmt::format("cannot pause tag '{}': it is open to GPU {}, whose kernels may be using it",
                    tag, *peers.begin())};
  }
  const PeerBlock* shared = peer_block_of(tag);
  if (shared == nullptr) return;
  throw UsageError{fmt::format(
      "cannot pause tag '{}': it holds {}, which {}; give such tensors a tag of their own", tag,
      shared->block.name.empty() ? "an unnamed tensor" : "'" + shared->block.name + "'",
      shared->pages->is_imported ? "is imported from a peer" : "peers may be using")};
}

}  // namespace stepgraph::detail

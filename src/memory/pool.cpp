#include "memory/pool.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "cuda/graph.hpp"
#include "memory/storage.hpp"
#include "stepgraph/error.hpp"

namespace stepgraph::detail {

using ledger::Range;
using ledger::total_bytes;

Pool::Pool(int device, cudaStream_t stream, const cuda::Waiter& waiter,
           const ledger::Settings& settings)
    : device_{device}, stream_{stream}, waiter_{waiter}, settings_{settings} {
  settings_.page_bytes = ledger::round_up(settings.page_bytes, PhysicalMemory::granularity(device));
  std::size_t free = 0;
  std::size_t total = 0;
  cuda::check(cudaMemGetInfo(&free, &total), "ask for the GPU's memory size");
  device_bytes_ = total;
  limit_ = settings.limit_bytes.value_or(std::numeric_limits<std::size_t>::max());
  if (settings.limit_fraction) {
    const double share = static_cast<double>(total) * *settings.limit_fraction;
    limit_ = std::min(limit_, static_cast<std::size_t>(share));
  }
  // Addresses cost nothing, and the spare half makes up for holes between blocks.
  region_capacity_ = ledger::round_up(2 * total, settings_.page_bytes);
  region_for(default_tag);
  arena_ = &region_for(temporaries_tag);
}

void Pool::wait_for_device() const {
  const bool may_wait_for_stream = !cuda::is_capturing(stream_);
  if (may_wait_for_stream && waiter_.may_give_up()) waiter_.wait_for_stream();
  cuda::wait_for_device();
  if (may_wait_for_stream) waiter_.wait_for_stream();  // It reports a fault on the device.
}

Region& Pool::region_for(const std::string& tag) {
  return regions_.try_emplace(tag, tag, device_, region_capacity_, settings_).first->second;
}

void Pool::require_unpaused(const Storage& storage, const std::string& tag) const {
  const auto region = regions_.find(tag);
  if (region == regions_.end() || !region->second.paused()) return;
  throw UsageError{fmt::format("cannot allocate {}: tag '{}' is paused", storage.describe(), tag)};
}

Pool::Place Pool::allocate(Storage& storage, const std::string& tag) {
  const Lock lock{mutex_};
  require_unpaused(storage, tag);
  Region& region = region_for(tag);
  const auto try_allocate = [&]() -> std::optional<Range> {
    const auto range = region.add({storage.bytes(), storage.name(), storage.weak_from_this()});
    if (!range) return range;
    bool mapped = false;
    try {
      mapped = try_map(region, region.addresses().mapped().gaps(range->widened_to(page_bytes())));
    } catch (...) {
      region.remove(range->begin);
      throw;
    }
    if (mapped) return range;
    region.remove(range->begin);
    return std::nullopt;
  };
  std::optional<Range> range = try_allocate();
  if (!range) {
    release_unused();
    range = try_allocate();
  }
  if (!range) out_of_memory(storage.describe(), storage.bytes(), nullptr);
  history_.allocated(region.address_of(range->begin), storage.bytes(), storage.name(), tag);
  lasting_bytes_ += storage.bytes();
  live_peak_bytes_ = std::max(live_peak_bytes_, lasting_bytes_);
  return {&region, range->begin, region.addresses().base() + range->begin};
}

void Pool::free(const Place& place) noexcept {  // NOLINT(bugprone-exception-escape): it exists.
  const Lock lock{mutex_};
  const std::size_t bytes = place.region->blocks().at(place.offset).requested;
  lasting_bytes_ -= bytes;
  history_.freed(place.region->address_of(place.offset), bytes);
  place.region->remove(place.offset);
}

std::string Pool::obstacle(const Place& place, Range part, bool needs_contents) const {
  const Lock lock{mutex_};
  Region& region = *place.region;
  if (region.paused()) {
    return fmt::format(" is paused: resume tag '{}' first", region.tag());
  }
  if (needs_contents &&
      !region.dropped().within({place.offset + part.begin, place.offset + part.end}).empty()) {
    return fmt::format(
        " lost its contents when tag '{}' was paused: fill it again, or call "
        "declare_rewritten if it is written before it is read",
        region.tag());
  }
  return {};
}

void Pool::rewritten(const Place& place, Range part) {
  const Lock lock{mutex_};
  place.region->dropped().remove({place.offset + part.begin, place.offset + part.end});
}

const Region* Pool::region_at(std::uintptr_t address) const {
  for (const auto& [tag, region] : regions_) {
    if (address - region.address_of(0) < region_capacity_) return &region;
  }
  return nullptr;
}

std::shared_ptr<std::byte> Pool::backup_at(std::uintptr_t address) const {
  const Lock lock{mutex_};
  const Region* region = region_at(address);
  return region != nullptr ? region->backup_at(address - region->address_of(0)) : nullptr;
}

bool Pool::owns(std::uintptr_t address) const {
  const Lock lock{mutex_};
  return region_at(address) != nullptr || peer_block_at(address) != nullptr;
}

std::shared_ptr<Storage> Pool::storage_at(std::uintptr_t address) const {
  const Lock lock{mutex_};
  if (const PeerBlock* shared = peer_block_at(address)) return shared->block.storage.lock();
  const Region* region = region_at(address);
  if (region == nullptr) return nullptr;
  const std::size_t offset = address - region->address_of(0);
  const auto after = region->blocks().upper_bound(offset);
  if (after == region->blocks().begin()) return nullptr;
  const auto& [begin, block] = *std::prev(after);
  return offset < begin + ledger::block_bytes(block.requested) ? block.storage.lock() : nullptr;
}

std::vector<std::shared_ptr<Storage>> Pool::storages() const {
  const Lock lock{mutex_};
  std::vector<std::shared_ptr<Storage>> all;
  for (const auto& [tag, region] : regions_) {
    for (const auto& [offset, block] : region.blocks()) {
      if (auto storage = block.storage.lock()) all.push_back(std::move(storage));
    }
  }
  return all;
}

bool Pool::has_arena(std::size_t bytes) const {
  const Lock lock{mutex_};
  return bytes <= arena_->addresses().mapped().bytes();
}

bool Pool::try_grow_arena(std::size_t bytes) {
  const Lock lock{mutex_};
  if (bytes > 0 && arena_->paused()) {
    throw_freed_memory(
        fmt::format("the step's temporaries are paused: resume tag '{}' first", temporaries_tag));
  }
  const std::size_t mapped = arena_->addresses().mapped().bytes();  // It has no holes.
  if (bytes <= mapped) return true;
  const Range more = Range{mapped, bytes}.widened_to(page_bytes());
  if (try_map(*arena_, {more})) return true;
  const auto has_free_pages = [this](const auto& entry) {
    const Region& region = entry.second;
    return &region != arena_ && region.addresses().mapped().bytes() > region.used_pages().bytes();
  };
  if (std::ranges::none_of(regions_, has_free_pages)) return false;
  wait_for_device();
  release_free_pages();
  return try_map(*arena_, {more});
}

Pool::ArenaClaim Pool::claim_arena(std::size_t bytes) {
  const Lock lock{mutex_};
  const auto claim = claims_.insert(bytes);
  return {&*claim, [this, claim](const std::size_t*) {
            const Lock release_lock{mutex_};
            claims_.erase(claim);
          }};
}

std::size_t Pool::claimed_bytes() const {
  return claims_.empty() ? 0 : ledger::round_up(*claims_.rbegin(), page_bytes());
}

void Pool::trim_arena() {
  const Lock lock{mutex_};
  const std::size_t wanted = claimed_bytes();
  if (arena_->addresses().mapped().bytes() <= wanted) return;
  waiter_.wait_for_stream();
  ++epoch_;  // If another process takes the memory just now, each step finds out before it runs.
  arena_->addresses().unmap_from(wanted);
  try_map(*arena_, arena_->addresses().mapped().gaps({0, wanted}));
}

void Pool::release_unused() {
  const Lock lock{mutex_};
  wait_for_device();
  trim_arena();
  release_free_pages();
  for (auto& [tag, region] : regions_) region.release_idle_backup();
}

void Pool::release_free_pages() {
  const cuda::RelaxedCaptureMode relaxed;
  const cuda::Stream spare = cuda::is_capturing(stream_) ? cuda::make_stream() : nullptr;
  cudaStream_t mover = spare ? spare.get() : stream_;
  for (auto& [tag, region] : regions_) {
    if (&region != arena_) region.addresses().shrink_to(region.used_pages(), mover);
    region.release_empty_segments();
    note_segments(region);
  }
}

std::vector<std::string> Pool::tags() const {
  const Lock lock{mutex_};
  std::vector<std::string> names;
  for (const auto& [tag, region] : regions_) {
    if (tag != internal_tag) names.push_back(tag);
  }
  return names;
}

Region& Pool::pausable_region(const std::string& tag) {
  if (tag == internal_tag || !regions_.contains(tag)) {
    throw UsageError{
        fmt::format("there is no tag '{}'; the tags are {}", tag, fmt::join(tags(), ", "))};
  }
  return regions_.at(tag);
}

void Pool::pause(const std::string& tag, Contents contents) {
  const Lock lock{mutex_};
  require_no_peers(tag);
  Region& region = pausable_region(tag);
  if (region.paused()) return;
  waiter_.before_pause();
  wait_for_device();
  ++epoch_;
  ledger::RangeSet pages = region.used_pages();
  if (&region == arena_) pages.add({0, claimed_bytes()});
  region.pause(pages, &region == arena_ ? Contents::drop : contents, stream_);
  note_segments(region);
}

void Pool::resume(const std::string& tag) {
  const Lock lock{mutex_};
  Region& region = pausable_region(tag);
  if (!region.paused()) return;
  const std::vector<Range> pages = region.paused_pages();
  if (region.addresses().mapped().empty() && !try_map(region, pages)) {
    release_unused();
    if (!try_map(region, pages)) {
      out_of_memory(fmt::format("resuming tag '{}'", tag), total_bytes(pages), nullptr);
    }
  }
  region.resume(stream_);
}

std::size_t Pool::reserved_bytes() const {
  std::size_t bytes = 0;
  for (const auto& [tag, region] : regions_) bytes += region.addresses().mapped().bytes();
  for (const auto& [address, shared] : peer_blocks_) {
    if (!shared.pages->is_imported) bytes += shared.pages->range().bytes();
  }
  return bytes;
}

bool Pool::try_map(Region& region, const std::vector<Range>& ranges) {
  const bool mapped =
      reserved_bytes() + total_bytes(ranges) <= limit_ && region.addresses().map(ranges);
  note_segments(region);
  return mapped;
}

}  // namespace stepgraph::detail

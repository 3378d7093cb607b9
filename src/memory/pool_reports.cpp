// The part of the Pool that tells what is in it: statistics, history, snapshots, out of memory.
#include <fmt/format.h>

#include <algorithm>

#include "memory/pool.hpp"
#include "stepgraph/error.hpp"

namespace stepgraph::detail {
namespace {

using ledger::format_bytes;
using ledger::Range;

/// A paused tag keeps its segments, because PyTorch's viewer fails on a block outside them all.
std::vector<Range> segment_ranges(const Region& region) {
  std::vector<Range> runs =
      region.paused() ? region.paused_pages() : region.addresses().mapped().runs();
  for (Range& run : runs) run = {region.address_of(run.begin), region.address_of(run.end)};
  return runs;
}

}  // namespace

MemoryStats Pool::stats() const {
  const Lock lock{mutex_};
  MemoryStats result{.reserved_bytes = reserved_bytes(),
                     .arena_bytes = arena_->addresses().mapped().bytes(),
                     .lasting_bytes = lasting_bytes_,
                     .live_peak_bytes = live_peak_bytes_};
  for (const auto& [tag, region] : regions_) {
    result.paused_bytes += ledger::total_bytes(region.paused_pages());
    result.backup_bytes += region.backup_bytes();
  }
  return result;
}

void Pool::note_temporary(Range range, const std::string& name) {
  const Lock lock{mutex_};
  if (!history_.is_recording()) return;
  history_.allocated(arena_->address_of(range.begin), range.bytes(), name, temporaries_tag);
}

void Pool::note_temporary_freed(Range range) noexcept {
  const Lock lock{mutex_};
  history_.freed(arena_->address_of(range.begin), range.bytes());
}

void Pool::end_temporaries(std::size_t live_peak_bytes) noexcept {
  const Lock lock{mutex_};
  live_peak_bytes_ = std::max(live_peak_bytes_, lasting_bytes_ + live_peak_bytes);
  history_.freed_all({arena_->address_of(0), arena_->address_of(region_capacity_)});
}

void Pool::note_segments(const Region& region) {
  history_.mapped({region.address_of(0), region.address_of(region_capacity_)},
                  segment_ranges(region));
}

std::vector<ledger::Segment> Pool::segments(const ledger::FrameBook* book) const {
  std::vector<ledger::Segment> all;
  for (const auto& [tag, region] : regions_) {
    std::vector<ledger::LiveBlock> blocks;
    for (const auto& [offset, block] : region.blocks()) {
      blocks.push_back({region.address_of(offset), block.requested, block.name});
    }
    if (&region == arena_ && book != nullptr) {
      for (const auto id : book->occupants()) {
        blocks.push_back(
            {region.address_of(book->range(id).begin), book->requested_bytes(id), book->name(id)});
      }
      std::ranges::sort(blocks, {}, &ledger::LiveBlock::address);
    }
    auto block = blocks.begin();
    for (const Range& range : segment_ranges(region)) {
      all.push_back({range, tag, region.paused(), settings_.expandable});
      for (; block != blocks.end() && block->address < range.end; ++block) {
        all.back().blocks.push_back(std::move(*block));
      }
    }
  }
  for (const auto& [address, shared] : peer_blocks_) {
    if (shared.pages->is_imported) continue;
    all.push_back({.range = shared.pages->range(),
                   .tag = shared.tag,
                   .expandable = false,
                   .blocks = {{address, shared.block.requested, shared.block.name}}});
  }
  return all;
}

void Pool::record_history(const HistoryOptions& options) {
  const Lock lock{mutex_};
  history_.start(options);
}

std::string Pool::write_snapshot(const std::string& path) {
  const Lock lock{mutex_};
  return history_.write(path, device_, segments(nullptr));
}

void Pool::snapshot_after(std::int64_t iterations) {
  const Lock lock{mutex_};
  if (history_.is_due(iterations)) write_snapshot(history_.path());
}

void Pool::out_of_memory(const std::string& purpose, std::size_t requested,
                         const ledger::FrameBook* book) {
  const Lock lock{mutex_};
  std::size_t free = 0;
  std::size_t total = 0;
  {
    const cuda::RelaxedCaptureMode relaxed;
    cuda::ignore(cudaMemGetInfo(&free, &total));
  }
  const std::size_t reserved = reserved_bytes();
  const bool limited = limit_ - reserved < free;
  if (limited) free = limit_ - reserved;

  const std::vector<ledger::Segment> now = segments(book);
  std::string message = fmt::format(
      "out of memory on GPU {}: {} needs {}, and {} is free{}; the pool has mapped {}{}", device_,
      purpose, format_bytes(requested), format_bytes(free),
      limited ? " under the limit of " + format_bytes(limit_) : "", format_bytes(reserved),
      ledger::name_largest_holders(now));
  history_.ran_out(requested, free);
  if (history_.is_recording() && !history_.path().empty()) {
    try {
      message += "; see " + history_.write(history_.path(), device_, now);
    } catch (const Error& error) {
      message += fmt::format("; {}", error.what());
    }
  }
  throw OutOfMemory{message, requested, free};
}

}  // namespace stepgraph::detail

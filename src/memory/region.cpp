#include "memory/region.hpp"

#include <algorithm>

namespace stepgraph::detail {

using ledger::Range;

namespace {

// The driver clears freed memory at about 450 GB/s, and whoever gets it next waits for that. A
// backup is made and unmapped in parts, so that this happens while the later parts are copied.
constexpr std::size_t part_bytes = std::size_t{512} << 20U;

constexpr const char* copying = "copy a paused tag's contents";

std::vector<Range> in_parts(const ledger::RangeSet& pages, std::size_t most_bytes) {
  std::vector<Range> parts;
  for (const Range& run : pages.runs()) {
    for (std::size_t begin = run.begin; begin < run.end; begin += most_bytes) {
      parts.push_back({begin, std::min(run.end, begin + most_bytes)});
    }
  }
  return parts;
}

}  // namespace

Region::Region(std::string tag, int device, std::size_t capacity, const ledger::Settings& settings)
    : tag_{std::move(tag)},
      page_{settings.page_bytes},
      expandable_{settings.expandable},
      addresses_{device, capacity} {
  (expandable_ ? free_ : between_segments_).give({0, capacity});
}

std::optional<Range> Region::add(Block block) {
  const std::size_t bytes = ledger::block_bytes(block.requested);
  std::optional<std::size_t> offset = free_.take(bytes);
  if (!offset && !expandable_) {
    // An unmapped page after each segment keeps it from ever growing into the next.
    const std::size_t size = ledger::round_up(bytes, page_);
    const std::optional<std::size_t> begin = between_segments_.take(size + page_);
    if (!begin) return std::nullopt;
    free_.give(segments_.emplace_back(Range{*begin, *begin + size}));
    offset = free_.take(bytes);
  }
  if (!offset) return std::nullopt;
  blocks_.emplace(*offset, std::move(block));
  return Range{*offset, *offset + bytes};
}

void Region::remove(std::size_t offset) {
  const Range range{offset, offset + ledger::block_bytes(blocks_.at(offset).requested)};
  blocks_.erase(offset);
  dropped_.remove(range);
  free_.give(range);
}

void Region::release_empty_segments() {
  std::erase_if(segments_, [this](const Range& segment) {
    if (!free_.take(segment)) return false;
    between_segments_.give({segment.begin, segment.end + page_});
    return true;
  });
}

ledger::RangeSet Region::used_pages() const {
  ledger::RangeSet pages;
  for (const auto& [offset, block] : blocks_) {
    pages.add(Range{offset, offset + ledger::block_bytes(block.requested)}.widened_to(page_));
  }
  return pages;
}

std::vector<Range> Region::paused_pages() const {
  return paused_pages_.value_or(std::vector<Range>{});
}

std::shared_ptr<std::byte> Region::backup_at(std::size_t offset) const {
  if (!backed_up_) return nullptr;
  std::byte* host = backup_.get();
  for (const Range& part : paused_pages()) {
    if (offset >= part.begin && offset < part.end) return {backup_, host + (offset - part.begin)};
    host += part.bytes();
  }
  return nullptr;
}

void Region::pause(const ledger::RangeSet& pages, Contents contents, cudaStream_t stream) {
  if (contents == Contents::keep) {
    back_up_and_unmap(pages, stream);
  } else {
    paused_pages_ = pages.runs();
    for (const auto& [offset, block] : blocks_) dropped_.add({offset, offset + block.requested});
  }
  addresses_.unmap_from(0);
}

void Region::back_up_and_unmap(const ledger::RangeSet& pages, cudaStream_t stream) {
  if (backup_bytes_ < pages.bytes()) {
    release_idle_backup();
    backup_ = cuda::make_pinned(pages.bytes());
    backup_bytes_ = pages.bytes();
  }
  const std::vector<Range> parts = in_parts(pages, ledger::round_up(part_bytes, page_));
  std::vector<cuda::Event> saved;
  std::byte* host = backup_.get();
  for (const Range& part : parts) {
    const std::byte* device = addresses_.base() + part.begin;
    cuda::check(cudaMemcpyAsync(host, device, part.bytes(), cudaMemcpyDeviceToHost, stream),
                copying);
    cuda::check(cudaEventRecord(saved.emplace_back(cuda::make_event()).get(), stream), copying);
    host += part.bytes();
  }
  backed_up_ = true;
  paused_pages_ = parts;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    cuda::check(cudaEventSynchronize(saved[i].get()), copying);
    addresses_.unmap_below(parts[i].end);
  }
}

void Region::resume(cudaStream_t stream) {
  if (backed_up_) {
    const std::byte* host = backup_.get();
    for (const Range& part : paused_pages()) {
      std::byte* device = addresses_.base() + part.begin;
      cuda::check(cudaMemcpyAsync(device, host, part.bytes(), cudaMemcpyHostToDevice, stream),
                  copying);
      host += part.bytes();
    }
    cuda::check(cudaStreamSynchronize(stream), copying);
  }
  backed_up_ = false;
  paused_pages_.reset();
}

void Region::release_idle_backup() {
  if (backed_up_) return;
  backup_.reset();
  backup_bytes_ = 0;
}

}  // namespace stepgraph::detail

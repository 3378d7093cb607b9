#include "ledger/frame_book.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "stepgraph/error.hpp"

namespace stepgraph::ledger {
namespace {
constexpr std::int64_t still_live = std::numeric_limits<std::int64_t>::max();
}  // namespace

Layout Layout::planned(std::optional<std::size_t> extra_bytes) const {
  Layout result = *this;
  result.placement =
      extra_bytes ? plan::place_apart(lifetimes, *extra_bytes) : plan::place(lifetimes);
  return result;
}

FrameBook::FrameBook(Reuse reuse, const Layout* plan) : reuse_{reuse}, plan_{plan} {
  free_.give({0, std::numeric_limits<std::size_t>::max() / 2});
}

FrameBook::Id FrameBook::place(std::size_t bytes, std::string name) {
  const std::size_t size = block_bytes(bytes);
  const std::size_t offset = find_room(size);
  layout_.lifetimes.push_back({size, tick_, still_live});
  layout_.names.push_back(std::move(name));
  layout_.placement.offsets.push_back(offset);
  top_before_place_ = layout_.placement.bytes;
  layout_.placement.bytes = std::max(layout_.placement.bytes, offset + size);
  blocks_.push_back({{bytes, tick_, tick_ + 1}});
  return blocks_.size() - 1;
}

std::size_t FrameBook::find_room(std::size_t bytes) {
  const Id id = blocks_.size();
  if (plan_ != nullptr && id < plan_->lifetimes.size() && plan_->lifetimes[id].bytes == bytes) {
    const Range planned{plan_->placement.offsets[id], plan_->placement.offsets[id] + bytes};
    if (free_.take(planned)) return planned.begin;
  }
  followed_plan_ = false;
  if (const auto offset = free_.take(bytes)) return *offset;
  throw OutOfMemory{"a step's temporaries exceed the address space", bytes, 0};
}

void FrameBook::undo_place() {
  free_.give(range(blocks_.size() - 1));
  layout_.lifetimes.pop_back();
  layout_.names.pop_back();
  layout_.placement.offsets.pop_back();
  layout_.placement.bytes = top_before_place_;
  blocks_.pop_back();
}

void FrameBook::free(Id id) {
  blocks_[id].freed = true;
  if (open_forks_ > 0) {
    awaiting_join_.push_back(id);
  } else {
    settle(id);
  }
}

void FrameBook::join_fork() {
  if (--open_forks_ > 0) return;
  for (const Id id : std::exchange(awaiting_join_, {})) settle(id);
}

// An eager lifetime ends here even if the block is held, because it is the plan for a capture,
// which will usually be able to release the block at once.
void FrameBook::settle(Id id) {
  if (reuse_ != Reuse::captured || !has_exposed()) layout_.lifetimes[id].end = ++tick_;
  if (reuse_ == Reuse::never) return;
  if (has_exposed()) {
    held_.push_back(id);
    held_bytes_ += range(id).bytes();
  } else {
    ++loosened_;
    release(id);
  }
}

void FrameBook::release_held() {
  if (open_forks_ > 0 || held_.empty()) return;
  ++tick_;
  for (const Id id : std::exchange(held_, {})) {
    if (reuse_ == Reuse::captured) layout_.lifetimes[id].end = tick_;
    release(id);
  }
  held_bytes_ = 0;
}

void FrameBook::release(Id id) {
  blocks_[id].released = true;
  free_.give(range(id));
}

Range FrameBook::range(Id id) const {
  const std::size_t offset = layout_.placement.offsets[id];
  return {offset, offset + layout_.lifetimes[id].bytes};
}

std::vector<FrameBook::Id> FrameBook::occupants() const {
  std::vector<Id> ids;
  for (Id id = 0; id < blocks_.size(); ++id) {
    if (!blocks_[id].released) ids.push_back(id);
  }
  return ids;
}

Layout FrameBook::close() {
  for (plan::Lifetime& lifetime : layout_.lifetimes) {
    lifetime.end = std::min(lifetime.end, tick_ + 1);
  }
  std::vector<plan::Lifetime> uses;
  uses.reserve(blocks_.size());
  for (const Block& block : blocks_) {
    if (!block.freed) layout_.survivors.push_back(uses.size());
    uses.push_back(block.uses);
  }
  layout_.live_peak_bytes = plan::peak_bytes(uses);
  return std::move(layout_);
}

}  // namespace stepgraph::ledger

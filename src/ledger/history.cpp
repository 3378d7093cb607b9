#include "ledger/history.hpp"

#include <algorithm>
#include <chrono>

#include "ledger/file.hpp"
#include "stepgraph/error.hpp"
#include "trace/rank.hpp"
#include "trace/stack_sampler.hpp"
#include "trace/symbolizer.hpp"

namespace stepgraph::ledger {

using Action = PoolEvent::Action;

History::History() = default;
History::~History() = default;

void History::start(const HistoryOptions& options) {
  if (options.every_steps < 0 || (options.every_steps > 0 && options.path.empty())) {
    throw UsageError{"HistoryOptions::every_steps cannot be negative, and needs a path"};
  }

  if (options.rank.value_or(0) < 0 ||
      std::ranges::any_of(options.ranks, [](int rank) { return rank < 0; })) {
    throw UsageError{"a rank cannot be negative"};
  }
  if (!options.path.empty()) path_for_rank(options.path, 0);
  options_ = options;
  events_.clear();
  live_.clear();
  stacks_ = is_selected() ? std::make_unique<trace::StackSampler>() : nullptr;
}

int History::rank() const { return options_.rank ? *options_.rank : trace::launcher_rank(); }

bool History::is_selected() const {
  return options_.ranks.empty() || std::ranges::count(options_.ranks, rank()) > 0;
}

void History::add(PoolEvent event) {
  if (!is_recording()) return;
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  event.time_us = std::chrono::duration_cast<std::chrono::microseconds>(now).count();
  event.stack = stacks_->sample();
  if (event.action == Action::alloc) live_.insert_or_assign(event.address, event);
  events_.push_back(std::move(event));
  if (events_.size() > options_.max_events) events_.pop_front();
}

void History::allocated(std::uintptr_t address, std::size_t bytes, const std::string& name,
                        const std::string& tag) {
  add({.action = Action::alloc, .address = address, .bytes = bytes, .name = name, .tag = tag});
}

void History::freed(std::uintptr_t address, std::size_t bytes) noexcept {
  auto allocation = live_.extract(address);
  try {
    PoolEvent event = allocation ? std::move(allocation.mapped()) : PoolEvent{{}, address, bytes};
    event.action = Action::free;
    add(std::move(event));
  } catch (...) {  // NOLINT(bugprone-empty-catch)
  }
}

void History::freed_all(Range addresses) noexcept {
  for (auto block = live_.lower_bound(addresses.begin);
       block != live_.end() && block->first < addresses.end;) {
    const PoolEvent& allocation = (block++)->second;
    freed(allocation.address, allocation.bytes);
  }
}

void History::mapped(Range addresses, std::span<const Range> runs) {
  RangeSet now;
  for (const Range& run : runs) now.add(run);
  for (const Range& gap : now.gaps(addresses)) {
    for (const Range& gone : segments_.within(gap)) {
      add({Action::segment_unmap, gone.begin, gone.bytes()});
    }
    segments_.remove(gap);
  }
  for (const Range& run : runs) {
    for (const Range& added : segments_.gaps(run)) {
      add({Action::segment_map, added.begin, added.bytes()});
    }
    segments_.add(run);
  }
}

void History::ran_out(std::size_t requested, std::size_t free) {
  add({Action::oom, free, requested});
}

bool History::is_due(std::int64_t iterations) const {
  return is_recording() && options_.every_steps > 0 && iterations % options_.every_steps == 0;
}

std::string History::write(const std::string& path, int device, std::vector<Segment> segments) {
  std::string file = path_for_rank(path, rank());
  if (!is_selected()) return {};
  add({Action::snapshot, 0, 0});

  if (!symbolizer_) symbolizer_ = std::make_unique<trace::Symbolizer>();
  const auto resolved = [this](const trace::StackPtr& stack) {
    trace::Event carrier;
    carrier.stack = stack;
    symbolizer_->resolve(carrier);
    return carrier.stack;
  };
  std::vector<PoolEvent> events{events_.begin(), events_.end()};
  for (PoolEvent& event : events) event.stack = resolved(event.stack);
  for (Segment& segment : segments) {
    for (LiveBlock& block : segment.blocks) {
      const auto allocation = live_.find(block.address);
      if (allocation != live_.end()) block.stack = resolved(allocation->second.stack);
    }
  }
  write_atomically(file, encode_snapshot(device, segments, events));
  return file;
}

}  // namespace stepgraph::ledger

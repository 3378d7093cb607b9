#include "plan/placement.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <utility>

#include "plan/skyline.hpp"

namespace stepgraph::plan {
namespace {

// The search stops after placing this many blocks in all, or after this many passes. Counts, not
// a clock, keep the result the same on every machine.
constexpr std::size_t placement_budget = 300'000;
constexpr std::size_t most_passes = 400;
constexpr std::size_t fixed_orders = 3;

std::vector<double> priorities(std::span<const Lifetime> blocks, double size_weight) {
  std::vector<double> result;
  result.reserve(blocks.size());
  for (const Lifetime& block : blocks) {
    result.push_back(static_cast<double>(block.end - block.begin) *
                     std::pow(static_cast<double>(block.bytes), size_weight));
  }
  return result;
}

/// Lengthens lifetimes by up to `ticks`, the smallest blocks first, while no more than `limit`
/// bytes are live.
std::vector<Lifetime> lengthened(std::span<const Lifetime> blocks, std::int64_t ticks,
                                 std::size_t limit) {
  std::vector<Lifetime> result{blocks.begin(), blocks.end()};
  const std::int64_t last_tick = std::ranges::max(blocks, {}, &Lifetime::end).end;
  std::vector<std::size_t> live(static_cast<std::size_t>(last_tick) + 1);
  std::vector<Lifetime*> by_size;
  for (Lifetime& block : result) {
    live[block.begin] += block.bytes;
    live[block.end] -= block.bytes;
    by_size.push_back(&block);
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  std::ranges::stable_sort(by_size, {}, &Lifetime::bytes);
  for (Lifetime* block : by_size) {
    const std::int64_t wanted = std::min(block->end + ticks, last_tick);
    while (block->end < wanted && live[block->end] + block->bytes <= limit) {
      live[block->end++] += block->bytes;
    }
  }
  return result;
}

// The problem is NP-hard, so this tries orders: longest first, largest area first, largest first.
// Then it keeps moving the blocks that ended up above the lower bound to the front of the order.
Placement search(std::span<const Lifetime> blocks, std::size_t good_enough) {
  if (blocks.empty()) return {};
  const std::size_t bound = std::max(peak_bytes(blocks), good_enough);
  const std::size_t passes =
      std::clamp(placement_budget / blocks.size(), fixed_orders, most_passes);
  constexpr double size_weights[fixed_orders] = {0.001, 1, 8};

  std::mt19937 random{1};  // NOLINT(bugprone-random-generator-seed): plans must be repeatable.
  Placement best;
  Placement last;
  std::vector<double> best_order;
  std::vector<double> order;
  for (std::size_t pass = 0; pass < passes && (pass == 0 || best.bytes > bound); ++pass) {
    if (pass < fixed_orders) {
      order = priorities(blocks, size_weights[pass]);
    } else {
      if (pass % 32 == fixed_orders) {
        order = best_order;
        last = best;
      }
      for (std::size_t i = 0; i < blocks.size(); ++i) {
        if (last.offsets[i] + blocks[i].bytes <= bound) continue;
        order[i] *= 1.25 + static_cast<double>(random() % 64) / 16;
      }
    }
    last = stack_on_skyline(blocks, order);
    if (pass == 0 || last.bytes < best.bytes) {
      best = last;
      best_order = order;
    }
  }
  return best;
}

}  // namespace

std::size_t peak_bytes(std::span<const Lifetime> blocks) {
  std::vector<std::pair<std::int64_t, std::int64_t>> changes;
  changes.reserve(2 * blocks.size());
  for (const Lifetime& block : blocks) {
    changes.emplace_back(block.begin, static_cast<std::int64_t>(block.bytes));
    changes.emplace_back(block.end, -static_cast<std::int64_t>(block.bytes));
  }
  std::ranges::sort(changes);  // At one tick, frees sort first.
  std::int64_t live = 0;
  std::int64_t peak = 0;
  for (const auto& [tick, change] : changes) peak = std::max(peak, live += change);
  return static_cast<std::size_t>(peak);
}

Placement place(std::span<const Lifetime> blocks) { return search(blocks, 0); }

Placement place_apart(std::span<const Lifetime> blocks, std::size_t extra_bytes) {
  Placement tight = place(blocks);
  if (blocks.empty()) return tight;
  extra_bytes = std::min(extra_bytes, std::numeric_limits<std::size_t>::max() / 2);
  const std::size_t allowed = tight.bytes + extra_bytes;
  // About two layers of a transformer, then half of one. Some room is left for gaps.
  for (const std::int64_t ticks : {48, 12}) {
    Placement apart = search(lengthened(blocks, ticks, tight.bytes + extra_bytes / 2), allowed);
    if (apart.bytes <= allowed) return apart;
  }
  return tight;
}

}  // namespace stepgraph::plan

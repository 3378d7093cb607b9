#include "plan/placement.hpp"

#include <algorithm>
#include <cmath>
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

// The problem is NP-hard, so this tries orders: longest first, largest area first, largest first.
// Then it keeps moving the blocks that ended up above the lower bound to the front of the order.
Placement place(std::span<const Lifetime> blocks) {
  if (blocks.empty()) return {};
  const std::size_t bound = peak_bytes(blocks);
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

}  // namespace stepgraph::plan

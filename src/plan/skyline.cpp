#include "plan/skyline.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <optional>
#include <queue>

namespace stepgraph::plan {
namespace {

constexpr std::int64_t never = std::numeric_limits<std::int64_t>::max();

/// The blocks that are not placed yet, as a k-d tree over (begin, end). The node of a range of
/// `nodes_` is its middle element, and it summarises the unplaced blocks of that range.
class Unplaced {
 public:
  Unplaced(std::span<const Lifetime> blocks, std::span<const double> priorities) {
    nodes_.reserve(blocks.size());
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      nodes_.push_back({.own = {blocks[i].begin, blocks[i].end, priorities[i]}, .block = i});
    }
    build(0, nodes_.size(), true);
  }

  /// Removes and returns the best block that lives within [begin, end).
  std::optional<std::size_t> take(std::int64_t begin, std::int64_t end) {
    Query query{begin, end};
    search(0, nodes_.size(), query);
    if (query.priority < 0) return std::nullopt;
    remove(0, nodes_.size(), query.node);
    return nodes_[query.node].block;
  }

 private:
  struct Summary {
    std::int64_t latest_begin = -never;
    std::int64_t earliest_end = never;
    double priority = -1;
  };
  struct Node {
    Summary own;
    Summary below{};
    std::size_t block;
  };
  struct Query {
    std::int64_t begin;
    std::int64_t end;
    double priority = -1;
    std::size_t node = 0;

    bool may_gain_from(const Summary& summary) const {
      return summary.priority > priority && summary.latest_begin >= begin &&
             summary.earliest_end <= end;
    }
  };

  Summary summary(std::size_t low, std::size_t high) const {
    return low < high ? nodes_[std::midpoint(low, high)].below : Summary{};
  }

  void summarise(std::size_t low, std::size_t high) {
    const std::size_t middle = std::midpoint(low, high);
    Summary all = nodes_[middle].own;
    for (const Summary& side : {summary(low, middle), summary(middle + 1, high)}) {
      all = {std::max(all.latest_begin, side.latest_begin),
             std::min(all.earliest_end, side.earliest_end), std::max(all.priority, side.priority)};
    }
    nodes_[middle].below = all;
  }

  void build(std::size_t low, std::size_t high, bool by_begin) {
    if (low >= high) return;
    const std::size_t middle = std::midpoint(low, high);
    const auto at = [&](std::size_t i) { return nodes_.begin() + static_cast<std::ptrdiff_t>(i); };
    std::ranges::nth_element(at(low), at(middle), at(high), {}, [&](const Node& node) {
      return std::pair{by_begin ? node.own.latest_begin : node.own.earliest_end, node.block};
    });
    build(low, middle, !by_begin);
    build(middle + 1, high, !by_begin);
    summarise(low, high);
  }

  void search(std::size_t low, std::size_t high, Query& query) const {
    if (!query.may_gain_from(summary(low, high))) return;
    const std::size_t middle = std::midpoint(low, high);
    if (query.may_gain_from(nodes_[middle].own)) {
      query.priority = nodes_[middle].own.priority;
      query.node = middle;
    }
    std::pair first{low, middle};
    std::pair second{middle + 1, high};
    if (summary(middle + 1, high).priority > summary(low, middle).priority) {
      std::swap(first, second);
    }
    search(first.first, first.second, query);
    search(second.first, second.second, query);
  }

  void remove(std::size_t low, std::size_t high, std::size_t node) {
    const std::size_t middle = std::midpoint(low, high);
    if (node < middle) remove(low, middle, node);
    if (node > middle) remove(middle + 1, high, node);
    if (node == middle) nodes_[middle].own = {};
    summarise(low, high);
  }

  std::vector<Node> nodes_;
};

/// The height of what has been placed, as a step function of time.
class Skyline {
 public:
  struct Stretch {
    std::int64_t begin;
    std::int64_t end;
    std::size_t height;
  };

  Skyline() { start_stretch(-never, 0); }

  Stretch lowest() {
    for (;; by_height_.pop()) {
      const auto [height, begin] = by_height_.top();
      const auto found = heights_.find(begin);
      if (found == heights_.end() || found->second != height) continue;  // An outdated entry.
      const auto next = std::next(found);
      return {begin, next == heights_.end() ? never : next->first, height};
    }
  }

  std::size_t lower_neighbour(const Stretch& stretch) const {
    const auto found = heights_.find(stretch.begin);
    std::size_t height = std::numeric_limits<std::size_t>::max();
    if (found != heights_.begin()) height = std::prev(found)->second;
    if (std::next(found) != heights_.end()) height = std::min(height, std::next(found)->second);
    return height;
  }

  /// Raises `part`, which lies within `stretch`, and merges it with neighbours of equal height.
  void raise(const Stretch& stretch, const Stretch& part) {
    if (part.end < stretch.end) start_stretch(part.end, stretch.height);
    const auto found = start_stretch(part.begin, part.height);
    const auto next = std::next(found);
    if (next != heights_.end() && next->second == part.height) heights_.erase(next);
    if (found != heights_.begin() && std::prev(found)->second == part.height) heights_.erase(found);
  }

 private:
  using Heights = std::map<std::int64_t, std::size_t>;
  using Entry = std::pair<std::size_t, std::int64_t>;

  Heights::iterator start_stretch(std::int64_t begin, std::size_t height) {
    by_height_.emplace(height, begin);
    return heights_.insert_or_assign(begin, height).first;
  }

  Heights heights_;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> by_height_;
};

}  // namespace

Placement stack_on_skyline(std::span<const Lifetime> blocks, std::span<const double> priorities) {
  Placement placement{std::vector<std::size_t>(blocks.size())};
  Unplaced unplaced{blocks, priorities};
  Skyline skyline;
  for (std::size_t left = blocks.size(); left > 0;) {
    const Skyline::Stretch lowest = skyline.lowest();
    const std::optional<std::size_t> index = unplaced.take(lowest.begin, lowest.end);
    if (!index) {
      skyline.raise(lowest, {lowest.begin, lowest.end, skyline.lower_neighbour(lowest)});
      continue;
    }
    --left;
    const Lifetime& block = blocks[*index];
    const std::size_t top = lowest.height + block.bytes;
    placement.offsets[*index] = lowest.height;
    placement.bytes = std::max(placement.bytes, top);
    if (block.begin < block.end) skyline.raise(lowest, {block.begin, block.end, top});
  }
  return placement;
}

}  // namespace stepgraph::plan

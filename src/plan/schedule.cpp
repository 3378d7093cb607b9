#include "plan/schedule.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <unordered_map>

#include "plan/edge_order.hpp"

namespace stepgraph::plan {
namespace {

// Note [Clocks]
// The nodes of a run are dealt into lanes, each of which is in order. For every lane, a node's
// clock holds one more than the place of the latest node there that it comes after, or is. So one
// comparison says whether a node comes after another, and the work stays linear.

/// More branches than this gain nothing, and make a graph slower to instantiate and to launch.
constexpr std::size_t most_lanes = 16;

class Lanes {
 public:
  /// Places the next node, and returns the fewest parents that give it all of `needs`.
  std::vector<std::size_t> add(std::vector<std::size_t> needs) {
    Clock clock{};
    std::vector<std::size_t> parents = reduce(needs, clock);
    const std::size_t lane = choose_lane(clock);
    if (clock[lane] != ends_[lane]) {
      const std::size_t last = ends_[lane] - 1;
      needs.insert(std::ranges::lower_bound(needs, last, std::greater{}), last);
      parents = reduce(needs, clock);
    }
    clock[lane] = ends_[lane] = static_cast<std::uint32_t>(clocks_.size() + 1);
    clocks_.push_back(clock);
    lanes_.push_back(lane);
    return parents;
  }

 private:
  using Clock = std::array<std::uint32_t, most_lanes>;

  std::vector<std::size_t> reduce(const std::vector<std::size_t>& needs, Clock& clock) const {
    clock = {};
    std::vector<std::size_t> parents;
    for (const std::size_t need : needs) {
      if (clock[lanes_[need]] > need) continue;
      parents.push_back(need);
      std::ranges::transform(clock, clocks_[need], clock.begin(), std::ranges::max);
    }
    return parents;
  }

  /// The newest lane that the node follows anyway, an empty one included, or else the oldest.
  std::size_t choose_lane(const Clock& clock) const {
    std::size_t best = std::ranges::min_element(ends_) - ends_.begin();
    for (std::size_t lane = 0; lane < most_lanes; ++lane) {
      if (clock[lane] == ends_[lane] && ends_[lane] > ends_[best]) best = lane;
    }
    return best;
  }

  Clock ends_{};
  std::vector<Clock> clocks_;
  std::vector<std::size_t> lanes_;
};

Parents in_lanes(Parents needs) {
  Lanes lanes;
  for (auto& parents : needs) parents = lanes.add(std::move(parents));
  return needs;
}

std::vector<std::size_t> latest_first(const Parents& edges) {
  return sort_by_edges<std::less<>>(edges);
}

Parents in_contrary_order(const Parents& needs) {
  const std::vector<std::size_t> order = latest_first(needs);
  Parents edges(needs.size());
  for (std::size_t i = 1; i < order.size(); ++i) edges[order[i]] = {order[i - 1]};
  return edges;
}

/// See Note [Clocks]. Here a lane is opened whenever none fits, so that no edge is assumed.
bool implies(const Parents& edges, const Parents& needs) {
  const std::vector<std::size_t> order = latest_first(edges);
  std::vector<std::vector<std::uint32_t>> clocks(edges.size());
  std::vector<std::size_t> lanes(edges.size());
  std::vector<std::uint32_t> ends;
  std::uint32_t place = 0;
  for (const std::size_t node : order) {
    std::vector<std::uint32_t> clock(ends.size());
    for (const std::size_t parent : edges[node]) {
      const auto& inherited = clocks[parent];
      std::ranges::transform(inherited, clock, clock.begin(), std::ranges::max);
    }
    for (const std::size_t need : needs[node]) {
      if (clocks[need].empty() || clock[lanes[need]] < clocks[need][lanes[need]]) return false;
    }
    std::size_t lane = ends.size();
    for (std::size_t i = 0; i < ends.size(); ++i) {
      if (clock[i] == ends[i] && (lane == ends.size() || ends[i] > ends[lane])) lane = i;
    }
    ends.resize(std::max(ends.size(), lane + 1));
    clock.resize(ends.size());
    clock[lane] = ends[lane] = ++place;
    clocks[node] = std::move(clock);
    lanes[node] = lane;
  }
  return order.size() == edges.size();
}

Parents edges_inside(const Run& run, const Parents& edges) {
  if (run.size() == 1) return Parents(1);
  std::unordered_map<std::size_t, std::size_t> place_of;
  for (const std::size_t node : run) place_of.emplace(node, place_of.size());
  Parents inside(run.size());
  for (std::size_t i = 0; i < run.size(); ++i) {
    for (const std::size_t parent : edges[run[i]]) {
      const auto found = place_of.find(parent);
      if (found != place_of.end()) inside[i].push_back(found->second);
    }
  }
  return inside;
}

}  // namespace

Parents schedule(const Work& work, Order order) {
  if (order == Order::as_written) return work.parents;
  const std::vector<Run> runs = runs_of(work);
  std::vector<Parents> inside;
  inside.reserve(runs.size());
  for (const Run& run : runs) {
    Parents needs = needs_of(work, run);
    inside.push_back(order == Order::by_data ? in_lanes(std::move(needs))
                                             : in_contrary_order(needs));
  }
  Parents edges = edges_between(work, runs, inside);
  for (std::size_t r = 0; r < runs.size(); ++r) {
    for (std::size_t i = 0; i < runs[r].size(); ++i) {
      for (const std::size_t parent : inside[r][i]) edges[runs[r][i]].push_back(runs[r][parent]);
    }
  }
  return edges;
}

bool keeps_orders(const Work& work, const Parents& edges) {
  const std::vector<Run> runs = runs_of(work);
  std::vector<Parents> inside;
  inside.reserve(runs.size());
  for (const Run& run : runs) {
    if (!implies(inside.emplace_back(edges_inside(run, edges)), needs_of(work, run))) return false;
  }
  Parents between = edges_between(work, runs, inside);
  for (std::size_t node = 0; node < edges.size(); ++node) {
    std::vector<std::size_t> present = edges[node];
    std::ranges::sort(present);
    std::ranges::sort(between[node]);
    if (!std::ranges::includes(present, between[node])) return false;
  }
  return true;
}

}  // namespace stepgraph::plan

#include "plan/runs.hpp"

#include <algorithm>
#include <optional>

namespace stepgraph::plan {
namespace {

/// The nodes of a run that none of its other nodes waits for.
std::vector<std::size_t> last_nodes(const Run& run, const Parents& inside) {
  std::vector<bool> is_awaited(run.size());
  for (const auto& parents : inside) {
    for (const std::size_t parent : parents) is_awaited[parent] = true;
  }
  std::vector<std::size_t> nodes;
  for (std::size_t i = 0; i < run.size(); ++i) {
    if (!is_awaited[i]) nodes.push_back(run[i]);
  }
  return nodes;
}

}  // namespace

std::vector<Run> runs_of(const Work& work) {
  const std::size_t count = work.parents.size();
  std::vector<std::size_t> children(count);
  for (const auto& parents : work.parents) {
    for (const std::size_t parent : parents) ++children[parent];
  }
  const auto is_declared = [&](std::size_t node) {
    return std::ranges::any_of(work.touches[node], &Touch::writes);
  };
  std::vector<std::optional<std::size_t>> next(count);
  std::vector<Run> runs;
  for (std::size_t node = 0; node < count; ++node) {
    const auto& parents = work.parents[node];
    if (parents.size() == 1 && children[parents[0]] == 1 && is_declared(parents[0]) &&
        is_declared(node)) {
      next[parents[0]] = node;
    } else {
      runs.push_back({node});
    }
  }
  for (Run& run : runs) {
    while (const auto node = next[run.back()]) run.push_back(*node);
  }
  return runs;
}

Parents needs_of(const Work& work, const Run& run) {
  Conflicts conflicts;
  Parents needs;
  needs.reserve(run.size());
  for (const std::size_t node : run) needs.push_back(conflicts.add(work.touches[node]));
  return needs;
}

Parents edges_between(const Work& work, const std::vector<Run>& runs,
                      const std::vector<Parents>& inside) {
  std::vector<std::vector<std::size_t>> in_place_of(work.parents.size());
  for (std::size_t r = 0; r < runs.size(); ++r) {
    in_place_of[runs[r].back()] = last_nodes(runs[r], inside[r]);
  }
  Parents edges(work.parents.size());
  for (std::size_t r = 0; r < runs.size(); ++r) {
    for (std::size_t i = 0; i < runs[r].size(); ++i) {
      if (!inside[r][i].empty()) continue;
      auto& parents = edges[runs[r][i]];
      for (const std::size_t before : work.parents[runs[r].front()]) {
        parents.insert(parents.end(), in_place_of[before].begin(), in_place_of[before].end());
      }
    }
  }
  return edges;
}

}  // namespace stepgraph::plan

#pragma once

#include <queue>
#include <vector>

#include "plan/runs.hpp"

namespace stepgraph::plan {

/// Every node after its parents. Among those that are ready, `std::less` takes the highest number
/// first, and `std::greater` the lowest.
template <class Compare>
std::vector<std::size_t> sort_by_edges(const Parents& edges) {
  Parents children(edges.size());
  std::vector<std::size_t> waits(edges.size());
  std::priority_queue<std::size_t, std::vector<std::size_t>, Compare> ready;
  for (std::size_t node = 0; node < edges.size(); ++node) {
    for (const std::size_t parent : edges[node]) children[parent].push_back(node);
    waits[node] = edges[node].size();
    if (waits[node] == 0) ready.push(node);
  }
  std::vector<std::size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const std::size_t child : children[order.back()]) {
      if (--waits[child] == 0) ready.push(child);
    }
  }
  return order;
}

}  // namespace stepgraph::plan

#include "plan/graph.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>

#include "plan/edge_order.hpp"

namespace stepgraph::plan {

void Graph::reserve(std::size_t count) {
  nodes.reserve(count);
  notes.reserve(count);
  parents.reserve(count);
  scheduled.reserve(count);
  touches.reserve(count);
}

std::size_t Graph::add(trace::Event work, std::vector<std::size_t> waits_for, Note note,
                       std::vector<Touch> uses) {
  nodes.push_back(std::move(work));
  scheduled.push_back(waits_for);
  parents.push_back(std::move(waits_for));
  notes.push_back(std::move(note));
  touches.push_back(std::move(uses));
  return nodes.size() - 1;
}

std::vector<std::size_t> in_order_of_edges(const Parents& edges) {
  std::vector<std::size_t> listed(edges.size());
  std::iota(listed.begin(), listed.end(), 0);
  const bool is_in_order = std::ranges::all_of(listed, [&](std::size_t node) {
    return std::ranges::all_of(edges[node], [&](std::size_t parent) { return parent < node; });
  });
  return is_in_order ? listed : sort_by_edges<std::greater<>>(edges);
}

Outline::Outline(const Graph& graph, const Parents& edges) {
  std::vector<std::size_t> places;
  places.reserve(graph.nodes.size());
  for (std::size_t node = 0; node < graph.nodes.size(); ++node) {
    const std::optional<std::size_t>& first = graph.notes[node].part_of;
    places.push_back(first ? places[*first] : nodes.size());
    if (!first) nodes.push_back(&graph.nodes[node]);
  }
  parents.resize(nodes.size());
  for (std::size_t node = 0; node < edges.size(); ++node) {
    for (const std::size_t parent : edges[node]) {
      if (places[parent] != places[node]) parents[places[node]].push_back(places[parent]);
    }
  }
  for (std::vector<std::size_t>& some : parents) {
    std::ranges::sort(some);
    some.erase(std::unique(some.begin(), some.end()), some.end());
  }
}

Extent extent_of(const Graph& graph) {
  Extent extent;
  std::vector<std::size_t> depths(graph.nodes.size());
  std::map<std::size_t, std::size_t> deepest;  // By segment.
  for (const std::size_t node : in_order_of_edges(graph.scheduled)) {
    if (graph.notes[node].is_inner) continue;
    ++extent.nodes;
    for (const std::size_t parent : graph.scheduled[node]) {
      depths[node] = std::max(depths[node], depths[parent]);
    }
    std::size_t& most = deepest[graph.notes[node].segment];
    most = std::max(most, ++depths[node]);
  }
  for (const auto& [segment, depth] : deepest) extent.longest_chain += depth;
  return extent;
}

}  // namespace stepgraph::plan

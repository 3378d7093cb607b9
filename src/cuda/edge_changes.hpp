#pragma once

#include <vector>

#include "cuda/graph.hpp"

namespace stepgraph::cuda {

/// Edges to take out of graphs, and others to put in.
struct EdgeChanges {
  struct Edge {
    cudaGraph_t graph;
    cudaGraphNode_t from;
    cudaGraphNode_t to;
    cudaGraphEdgeData data;
  };

  bool empty() const { return removed.empty() && added.empty(); }
  void apply() const { replace(removed, added); }
  void undo() const { replace(added, removed); }

  std::vector<Edge> removed;
  std::vector<Edge> added;

 private:
  // An edge may be reversed, so all removals come before any addition.
  static void replace(const std::vector<Edge>& these, const std::vector<Edge>& by_those) {
    for (const auto& [graph, from, to, data] : these) remove_edge(graph, from, to, data);
    for (const auto& [graph, from, to, data] : by_those) add_edge(graph, from, to, data);
  }
};

}  // namespace stepgraph::cuda

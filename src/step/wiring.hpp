// A captured graph's edges: reading them, and rewriting them from what its nodes declared.
#pragma once

#include <map>
#include <vector>

#include "memory/declarations.hpp"
#include "plan/schedule.hpp"

namespace stepgraph::detail {

/// For each node, its edges by parent.
using EdgeData = std::vector<std::map<std::size_t, cudaGraphEdgeData>>;

/// Nodes are numbered in the order of capture.
struct Wiring {
  explicit Wiring(cudaGraph_t graph);

  cuda::Nodes nodes;
  plan::Parents parents;
  EdgeData data;
};

/// Leaves a graph alone if it allocates memory itself, because CUDA then lets no edge be removed.
void reorder(cudaGraph_t graph, const Declarations& declared, plan::Order order, bool early_starts);

}  // namespace stepgraph::detail

// A captured graph's edges: reading them, and rewriting them from what its nodes declared.
#pragma once

#include <unordered_map>

#include "memory/declarations.hpp"
#include "plan/schedule.hpp"

namespace stepgraph::detail {

/// Nodes are numbered in the order of capture.
struct Wiring {
  explicit Wiring(cudaGraph_t graph);

  cuda::Nodes nodes;
  std::unordered_map<cudaGraphNode_t, std::size_t> numbers;
  cuda::Edges edges;
  plan::Parents parents;
};

/// Leaves a graph alone if it allocates memory itself, because CUDA then lets no edge be removed.
void reorder(cudaGraph_t graph, const Declarations& declared, plan::Order order, bool early_starts);

}  // namespace stepgraph::detail

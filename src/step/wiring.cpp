#include "step/wiring.hpp"

#include <algorithm>
#include <unordered_map>

#include "stepgraph/error.hpp"

namespace stepgraph::detail {
namespace {

constexpr cudaGraphEdgeData early_edge{.from_port = cudaGraphKernelNodePortProgrammatic,
                                       .to_port = 0,
                                       .type = cudaGraphDependencyTypeProgrammatic,
                                       .reserved = {}};

bool is_same(const cudaGraphEdgeData& a, const cudaGraphEdgeData& b) {
  return a.from_port == b.from_port && a.to_port == b.to_port && a.type == b.type;
}

bool allocates(cudaGraphNodeType type) {
  return type == cudaGraphNodeTypeMemAlloc || type == cudaGraphNodeTypeMemFree;
}

struct Edge {
  std::size_t parent;
  std::size_t node;
  cudaGraphEdgeData data;
};

/// The edges of `these` that `those` lacks, or has with other data.
std::vector<Edge> difference(const EdgeData& these, const EdgeData& those) {
  std::vector<Edge> edges;
  for (std::size_t node = 0; node < these.size(); ++node) {
    for (const auto& [parent, data] : these[node]) {
      const auto same = those[node].find(parent);
      if (same == those[node].end() || !is_same(same->second, data)) {
        edges.push_back({parent, node, data});
      }
    }
  }
  return edges;
}

}  // namespace

Wiring::Wiring(cudaGraph_t graph) : nodes{cuda::nodes_of(graph)} {
  std::unordered_map<cudaGraphNode_t, std::size_t> numbers;
  numbers.reserve(nodes.size());
  for (cudaGraphNode_t node : nodes) numbers.emplace(node, numbers.size());
  for (cudaGraphNode_t node : nodes) {
    const cuda::Dependencies found = cuda::dependencies_of(node);
    parents.emplace_back();
    data.emplace_back();
    for (std::size_t i = 0; i < found.nodes.size(); ++i) {
      const std::size_t parent = numbers.at(found.nodes[i]);
      parents.back().push_back(parent);
      data.back()[parent] = found.data[i];
    }
  }
}

void reorder(cudaGraph_t graph, const Declarations& declared, plan::Order order,
             bool early_starts) {
  const Wiring wiring{graph};
  std::vector<cudaGraphNodeType> types;
  plan::Work work{wiring.parents, {}};
  for (cudaGraphNode_t node : wiring.nodes) {
    types.push_back(cuda::type_of(node));
    const Declarations::Node* known = declared.find(node);
    work.touches.push_back(known != nullptr ? known->touches : std::vector<plan::Touch>{});
  }
  if (std::ranges::any_of(types, allocates)) return;

  const plan::Parents edges = plan::schedule(work, order);
  const EdgeData& captured = wiring.data;
  EdgeData wanted(edges.size());
  for (std::size_t node = 0; node < edges.size(); ++node) {
    // Only an EarlyStart promises to touch nothing before its wait; a library's own early edge
    // holds for the parent that it had. After a join, an early start was measured to gain nothing.
    const Declarations::Node* known = declared.find(wiring.nodes[node]);
    const bool starts_early =
        early_starts && known != nullptr && known->starts_early && edges[node].size() == 1;
    for (const std::size_t parent : edges[node]) {
      if (starts_early && types[parent] == cudaGraphNodeTypeKernel) {
        wanted[node][parent] = early_edge;
      } else {  // An edge that stays keeps what it was.
        const auto same = captured[node].find(parent);
        wanted[node][parent] = same != captured[node].end() ? same->second : cudaGraphEdgeData{};
      }
    }
  }
  for (const auto& [parent, node, data] : difference(captured, wanted)) {
    cuda::remove_edge(graph, wiring.nodes[parent], wiring.nodes[node], data);
  }
  for (const auto& [parent, node, data] : difference(wanted, captured)) {
    cuda::add_edge(graph, wiring.nodes[parent], wiring.nodes[node], data);
  }

  const Wiring rewired{graph};
  if (rewired.nodes != wiring.nodes || !difference(rewired.data, wanted).empty() ||
      !plan::keeps_orders(work, rewired.parents)) {
    throw Error{"the reordered graph has lost a dependency; turn StepOptions::reordering off"};
  }
}

}  // namespace stepgraph::detail

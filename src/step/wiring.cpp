#include "step/wiring.hpp"

#include <algorithm>
#include <map>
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

/// For each node, its edges by parent.
using EdgeData = std::vector<std::map<std::size_t, cudaGraphEdgeData>>;

EdgeData data_of(const Wiring& wiring) {
  EdgeData data(wiring.nodes.size());
  for (std::size_t node = 0; node < data.size(); ++node) {
    for (std::size_t i = 0; i < wiring.parents[node].size(); ++i) {
      data[node][wiring.parents[node][i]] = wiring.data[node][i];
    }
  }
  return data;
}

/// Calls `visit(parent, node, data)` for the edges of `these` that `those` lacks, or has with other
/// data.
template <class Visit>
void each_difference(const EdgeData& these, const EdgeData& those, const Visit& visit) {
  for (std::size_t node = 0; node < these.size(); ++node) {
    for (const auto& [parent, data] : these[node]) {
      const auto same = those[node].find(parent);
      if (same == those[node].end() || !is_same(same->second, data)) visit(parent, node, data);
    }
  }
}

}  // namespace

Wiring::Wiring(cudaGraph_t graph) : nodes{cuda::nodes_of(graph)} {
  std::unordered_map<cudaGraphNode_t, std::size_t> numbers;
  numbers.reserve(nodes.size());
  for (cudaGraphNode_t node : nodes) numbers.emplace(node, numbers.size());
  for (cudaGraphNode_t node : nodes) {
    cuda::Dependencies found = cuda::dependencies_of(node);
    std::vector<std::size_t>& own = parents.emplace_back();
    for (cudaGraphNode_t parent : found.nodes) own.push_back(numbers.at(parent));
    data.push_back(std::move(found.data));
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
  const EdgeData captured = data_of(wiring);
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
  each_difference(captured, wanted, [&](std::size_t parent, std::size_t node, const auto& data) {
    cuda::remove_edge(graph, wiring.nodes[parent], wiring.nodes[node], data);
  });
  each_difference(wanted, captured, [&](std::size_t parent, std::size_t node, const auto& data) {
    cuda::add_edge(graph, wiring.nodes[parent], wiring.nodes[node], data);
  });

  const Wiring rewired{graph};
  bool is_as_wanted = rewired.nodes == wiring.nodes;
  if (is_as_wanted)
    each_difference(data_of(rewired), wanted, [&](auto...) { is_as_wanted = false; });
  if (!is_as_wanted || !plan::keeps_orders(work, rewired.parents)) {
    throw Error{"the reordered graph has lost a dependency; turn StepOptions::reordering off"};
  }
}

}  // namespace stepgraph::detail

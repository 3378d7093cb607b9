#include "step/capture/reorder.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "stepgraph/error.hpp"

namespace stepgraph::detail {
namespace {

using record::CapturedGraph;
/// A node's edges, by parent.
using Edges = std::map<cudaGraphNode_t, cudaGraphEdgeData>;

constexpr cudaGraphEdgeData early_edge{.from_port = cudaGraphKernelNodePortProgrammatic,
                                       .to_port = 0,
                                       .type = cudaGraphDependencyTypeProgrammatic,
                                       .reserved = {}};

/// The edges of `these` that `those` lacks, or has with other data.
Edges difference(Edges these, const Edges& those) {
  std::erase_if(these, [&](const auto& edge) {
    const auto other = those.find(edge.first);
    const cudaGraphEdgeData& data = edge.second;
    return other != those.end() && other->second.from_port == data.from_port &&
           other->second.to_port == data.to_port && other->second.type == data.type;
  });
  return these;
}

Edges edges_of(cudaGraphNode_t node) {
  const auto [parents, data] = cuda::dependencies_of(node);
  Edges edges;
  for (std::size_t i = 0; i < parents.size(); ++i) edges[parents[i]] = data[i];
  return edges;
}

void withdraw_what_must_stay(CapturedGraph& graph) {
  plan::Graph& model = graph.model;
  std::set<std::size_t> allocating;
  for (std::size_t node = 0; node < model.nodes.size(); ++node) {
    const cudaGraphNodeType type = graph.handles[node].type;
    if (type == cudaGraphNodeTypeMemAlloc || type == cudaGraphNodeTypeMemFree) {
      allocating.insert(model.notes[node].segment);
    }
  }
  for (std::size_t node = 0; node < model.nodes.size(); ++node) {
    plan::Graph::Note& note = model.notes[node];
    if (!note.is_inner && !allocating.contains(note.segment)) continue;
    model.touches[node].clear();
    note.starts_early = false;
  }
}

Edges captured_edges(const CapturedGraph& graph, std::size_t node) {
  Edges edges;
  const std::vector<std::size_t>& parents = graph.model.parents[node];
  for (std::size_t i = 0; i < parents.size(); ++i) {
    edges[graph.handles[parents[i]].node] = graph.handles[node].edges[i];
  }
  return edges;
}

// Only an EarlyStart promises to touch nothing before its wait; a library's own early edge holds
// for the parent that it had. After a join, an early start was measured to gain nothing.
Edges wanted_edges(const CapturedGraph& graph, std::size_t node, const Edges& captured,
                   bool early_starts) {
  const std::vector<std::size_t>& parents = graph.model.scheduled[node];
  const bool is_early = early_starts && graph.model.notes[node].starts_early && parents.size() == 1;
  Edges edges;
  for (const std::size_t parent : parents) {
    const CapturedGraph::Handle& from = graph.handles[parent];
    const auto same = captured.find(from.node);
    edges[from.node] = is_early && from.type == cudaGraphNodeTypeKernel ? early_edge
                       : same != captured.end()                         ? same->second
                                                                        : cudaGraphEdgeData{};
  }
  return edges;
}

}  // namespace

cuda::EdgeChanges reorder(CapturedGraph& graph, plan::Order order, bool early_starts) {
  withdraw_what_must_stay(graph);
  plan::Graph& model = graph.model;
  model.scheduled = plan::schedule(model, order);
  bool is_whole = plan::keeps_orders(model, model.scheduled);

  cuda::EdgeChanges changes;
  std::map<cudaGraphNode_t, Edges> changed;
  for (std::size_t node = 0; node < model.nodes.size(); ++node) {
    const CapturedGraph::Handle& to = graph.handles[node];
    const Edges captured = captured_edges(graph, node);
    Edges wanted = wanted_edges(graph, node, captured, early_starts);
    const Edges removed = difference(captured, wanted);
    const Edges added = difference(wanted, captured);
    for (const auto& [from, data] : removed)
      changes.removed.push_back({to.graph, from, to.node, data});
    for (const auto& [from, data] : added) changes.added.push_back({to.graph, from, to.node, data});
    if (!removed.empty() || !added.empty()) changed[to.node] = std::move(wanted);
  }
  changes.apply();
  for (const auto& [node, wanted] : changed) {
    const Edges written = edges_of(node);
    is_whole &= written.size() == wanted.size() && difference(written, wanted).empty();
  }
  if (!is_whole) {
    throw Error{"the reordered graph has lost a dependency; turn StepOptions::reordering off"};
  }
  return changes;
}

}  // namespace stepgraph::detail

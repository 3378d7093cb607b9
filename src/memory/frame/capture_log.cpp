#include "memory/frame/capture_log.hpp"

#include <algorithm>

#include "stepgraph/error.hpp"

namespace stepgraph::detail {
namespace {

bool has(const cuda::Nodes& nodes, cudaGraphNode_t node) {
  return std::ranges::find(nodes, node) != nodes.end();
}

}  // namespace

void CaptureLog::begin_graph(cudaStream_t stream) {
  graphs_.push_back({stream, graphs_.empty() ? between_segments_ : graphs_.back().stretch});
}

void CaptureLog::end_graph() {
  Graph& graph = graphs_.back();
  cudaGraph_t handle = cuda::capture_state(graph.stream).graph;
  if (handle == nullptr) return;
  if (graph.fences > 0 || graph.stretch != CaptureNotes::Stretch{}) see_all(graph);
  for (const auto& [from, to] : graph.missing_edges) cuda::add_edge(handle, from, to);
  if (!graph.branches.empty()) find_work_beside_branches(graph, handle);
}

void CaptureLog::leave_graph() noexcept {
  if (graphs_.size() == 1) between_segments_ = graphs_.back().stretch;
  graphs_.pop_back();
}

CaptureLog::Visit& CaptureLog::see(Graph& graph, cudaGraphNode_t node, const cuda::Nodes& parents) {
  const auto [entry, is_new] = graph.seen.try_emplace(node, Visit{graph.fences});
  if (!is_new) return entry->second;
  if (graph.stretch != CaptureNotes::Stretch{}) {
    CaptureNotes::Node& note = notes_.nodes[node];
    note.waived = graph.stretch.waived;
    note.section = graph.stretch.section;
    if (!note.stand_in) note.stand_in = graph.stretch.stand_in;
  }
  // A node with a parent that was added after the fence is behind it through that parent.
  const auto is_older = [&](cudaGraphNode_t parent) {
    const auto known = graph.seen.find(parent);
    return known != graph.seen.end() && known->second.fence < graph.fences;
  };
  const auto is_parent = [&](cudaGraphNode_t other) { return has(parents, other); };
  if (std::ranges::all_of(parents, is_older) && !std::ranges::all_of(graph.past_fence, is_parent)) {
    for (cudaGraphNode_t last : graph.fence) {
      if (!is_parent(last)) graph.missing_edges.emplace_back(last, node);
    }
  }
  return entry->second;
}

void CaptureLog::join(Graph& graph, cuda::Nodes frontier) {
  while (!frontier.empty()) {
    cudaGraphNode_t node = frontier.back();
    frontier.pop_back();
    const auto known = graph.seen.find(node);
    if (known != graph.seen.end() && known->second.is_joined) continue;
    const cuda::Nodes parents = cuda::dependencies_of(node).nodes;
    see(graph, node, parents).is_joined = true;
    ++graph.joined;
    frontier.insert(frontier.end(), parents.begin(), parents.end());
  }
}

cuda::Nodes CaptureLog::see_all(Graph& graph) {
  cuda::CaptureState state = cuda::capture_state(graph.stream);
  if (state.graph == nullptr) return {};
  join(graph, std::move(state.frontier));
  graph.counted = cuda::node_count(state.graph);
  if (graph.counted == graph.seen.size()) return {};
  cuda::Nodes others = cuda::nodes_of(state.graph);
  std::erase_if(others, [&](cudaGraphNode_t node) { return graph.seen.contains(node); });
  for (cudaGraphNode_t node : others) see(graph, node, cuda::dependencies_of(node).nodes);
  return others;
}

void CaptureLog::change(const CaptureNotes::Stretch& stretch) {
  if (stretch == graphs_.back().stretch) return;
  see_all(graphs_.back());
  graphs_.back().stretch = stretch;
}

void CaptureLog::set_waived(std::uint32_t rules) {
  if (graphs_.empty()) return;
  CaptureNotes::Stretch stretch = graphs_.back().stretch;
  stretch.waived = rules;
  change(stretch);
}

void CaptureLog::set_section(const std::string& name) {
  if (graphs_.empty()) return;
  CaptureNotes::Stretch stretch = graphs_.back().stretch;
  stretch.section = notes_.sections.size();
  notes_.sections.push_back(name);
  change(stretch);
}

void CaptureLog::stand_in_for_last(cudaStream_t stream, trace::Event meaning) {
  const cuda::Nodes last = cuda::capture_state(stream).frontier;
  if (last.size() != 1) return;
  notes_.nodes[last[0]].stand_in = notes_.stand_ins.size();
  notes_.stand_ins.push_back(std::move(meaning));
}

void CaptureLog::stand_in_for(cudaStream_t stream, trace::Event meaning,
                              const std::function<void()>& work) {
  Graph& graph = graphs_.back();
  cuda::CaptureState state = cuda::capture_state(stream);
  if (state.graph == nullptr) return work();
  see_all(graph);
  join(graph, std::move(state.frontier));  // No later walk goes through the new nodes.
  work();
  graph.stretch.stand_in = notes_.stand_ins.size();
  notes_.stand_ins.push_back(std::move(meaning));
  for (cudaGraphNode_t node : see_all(graph)) {
    // A library's own streams are left as it ordered them, so they pass no fence on.
    graph.seen.at(node) = {.fence = 0, .is_joined = true};
    ++graph.joined;
    std::erase_if(graph.missing_edges, [&](const auto& edge) { return edge.second == node; });
  }
  graph.stretch.stand_in.reset();
}

void CaptureLog::note_branch(cudaGraphNode_t before, cudaGraphNode_t after) {
  graphs_.back().branches.emplace_back(before, after);
}

// Edges cannot tell when a node was added, and counting nodes at each branch would take quadratic
// time. So this one check relies on the driver, which lists nodes in the order of their making.
void CaptureLog::find_work_beside_branches(const Graph& graph, cudaGraph_t handle) {
  auto branch = graph.branches.begin();
  bool is_open = false;
  for (cudaGraphNode_t node : cuda::nodes_of(handle)) {
    if (node == (is_open ? branch->second : branch->first)) {
      is_open = !is_open;
      if (!is_open && ++branch == graph.branches.end()) return;
    } else if (is_open) {
      notes_.nodes[node].is_beside_branch = notes_.has_work_beside_branch = true;
    }
  }
  throw Error{"this driver lists a graph's nodes out of order, so branches cannot be checked"};
}

cuda::Nodes CaptureLog::frontier() const {
  return graphs_.empty() ? cuda::Nodes{} : cuda::capture_state(graphs_.front().stream).frontier;
}

void CaptureLog::order_rest_after(cuda::Nodes nodes) {
  if (graphs_.empty()) return;
  Graph& graph = graphs_.front();
  see_all(graph);
  ++graph.fences;
  graph.fence = std::move(nodes);
  graph.past_fence = frontier();
}

bool CaptureLog::try_barrier() {
  if (graphs_.size() != 1) return false;
  Graph& graph = graphs_.front();
  const cuda::CaptureState state = cuda::capture_state(graph.stream);
  if (state.graph == nullptr) return false;
  join(graph, state.frontier);
  graph.counted = cuda::node_count(state.graph);
  if (graph.joined != graph.counted) return false;
  ++graph.fences;
  graph.fence = graph.past_fence = state.frontier;
  return true;
}

}  // namespace stepgraph::detail

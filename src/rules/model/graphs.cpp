#include "rules/model/graphs.hpp"

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "rules/thresholds.hpp"

namespace stepgraph::rules {
namespace {

using trace::Event;
using trace::Kind;

Work& own_work(Graph& graph) {
  if (graph.work.use_count() > 1) graph.work = std::make_shared<Work>(*graph.work);
  graph.checked_at = 0;
  return *graph.work;
}

Event as_operation(Event node) {
  node.kind = node.work;
  return node;
}

Node make_node(const Event& event, const CudaState& cuda_state) {
  return {cuda_state.describe(as_operation(event))};
}

bool is_same_type(const Event& a, const Event& b) {
  return a.kind == b.kind && (a.kind != Kind::kernel || a.kernel->name == b.kernel->name);
}

bool is_same_work(const Event& a, const Event& b) {
  return is_same_type(a, b) && a.arguments == b.arguments && a.address == b.address &&
         a.source == b.source;
}

}  // namespace

Graph* Graphs::find(std::uint64_t handle) {
  const auto found = graphs_.find(handle);
  return found == graphs_.end() ? nullptr : &found->second;
}

Graph& Graphs::add(std::uint64_t handle, TracedStep step) {
  Graph& graph = graphs_[handle];
  Work& work = own_work(graph);
  work.begin = std::move(step.begin);
  work.is_internal = false;
  work.is_self_checking = work.begin.stack->passes_file("/cudagraph_trees.py") ||
                          work.begin.stack->passes_file("/stepgraph/_runtime/");
  for (Call& call : step.calls) {
    if (call.kind == Kind::optimizer_begin) work.updates.push_back({call});
    if (!call.inside || call.result != 0) continue;
    work.allocates |= call.kind == Kind::allocate;
    work.is_empty &= !work.allocates && !call.has(trace::flag::external) && !call.is_operation();
    if (!call.is_operation()) continue;
    if (call.in_optimizer && !work.updates.empty()) work.updates.back().has_work = true;

    work.nodes.push_back({std::move(call)});
  }
  std::ranges::sort(work.nodes, {}, &Node::number);
  return graph;
}

void Graphs::append(Work& to, const Work& from) {
  if (to.nodes.size() + from.nodes.size() + to.bodies.size() + from.bodies.size() >
      threshold::calls_in_step) {
    is_oversized_ = true;
    return;
  }
  to.nodes.insert(to.nodes.end(), from.nodes.begin(), from.nodes.end());
  to.bodies.insert(to.bodies.end(), from.bodies.begin(), from.bodies.end());
  to.updates.insert(to.updates.end(), from.updates.begin(), from.updates.end());
  to.memory.insert(to.memory.end(), from.memory.begin(), from.memory.end());
  to.allocates |= from.allocates;
}

void Graphs::add_node(const Event& event, const CudaState& cuda_state) {
  Work& work = own_work(graphs_[event.graph]);
  if (std::exchange(work.is_empty, false)) {
    work.begin = event;
    work.is_internal = event.stack->has_python() && event.stack->library_frame();
  }
  work.allocates |= event.text == "cuGraphAddMemAllocNode";
  if (event.work == Kind::graph_launch && event.has(trace::flag::external)) {
    work.bodies.push_back(event.handle);
    graphs_.erase(event.handle);  // An earlier body may have had this handle.
  } else if (event.work == Kind::graph_launch) {
    const std::size_t first = work.nodes.size();
    if (const Graph* child = find(event.handle); child && event.handle != event.graph)
      append(work, *child->work);
    for (Node& node : std::span{work.nodes}.subspan(first)) {
      node.node = 0;  // It is a copy, and the original's handle may be used again.
      node.holder = event.node;
    }
    graphs_of_children_[event.node] = event.graph;
  } else if (as_operation(event).is_operation()) {
    work.nodes.push_back(make_node(event, cuda_state));
  }
}

/// A captured node's handle is not known until it is used, so its contents identify it then.
std::optional<std::size_t> Graphs::place_of(const Graph& graph, const Event& selected) {
  const std::vector<Node>& nodes = graph.work->nodes;
  const Event work = as_operation(selected);
  auto found = std::ranges::find(nodes, selected.node, &Node::node);
  if (found != nodes.end() && found->kind != work.kind) found = nodes.end();
  if (found == nodes.end()) {
    found = std::ranges::find_if(
        nodes, [&](const Node& node) { return node.node == 0 && is_same_work(node, work); });
  }
  if (found == nodes.end()) return std::nullopt;
  return found - nodes.begin();
}

void Graphs::remove_child(std::uint64_t node) {
  const auto known = graphs_of_children_.extract(node);
  if (Graph* graph = known ? find(known.mapped()) : nullptr) {
    std::erase_if(own_work(*graph).nodes, [&](const Node& inner) { return inner.holder == node; });
  }
}

void Graphs::change_node(const Event& change, const CudaState& cuda_state) {
  const bool destroys = change.graph == 0 && change.work == Kind::other && change.value == 0;
  if (destroys && change.result == 0) remove_child(change.node);
  const Event& selected = selected_[change.thread];
  Graph* graph = find(change.graph);
  if (graph && change.result != 0) graph->refused_change = change;
  if (change.result != 0 || selected.node != change.node) return;
  if (graph && graph->refused_change && graph->refused_change->node == change.node)
    graph->refused_change.reset();
  if (!as_operation(selected).is_operation()) return;
  const auto in_executable = graph ? place_of(*graph, selected) : std::nullopt;
  if (graph && !in_executable) graph->patched = true;
  if (!in_executable) graph = nullptr;
  std::size_t place = in_executable.value_or(0);
  // The call does not name the graph that it edits. Of those that have the node, it is the newest.
  for (auto& [handle, candidate] : graphs_) {
    if (change.graph != 0 || candidate.is_executable) continue;
    const auto found = place_of(candidate, selected);
    if (found &&
        (!graph || candidate.work->nodes[*found].number > graph->work->nodes[place].number)) {
      graph = &candidate;
      place = *found;
    }
  }
  if (!graph) return;
  std::vector<Node>& nodes = own_work(*graph).nodes;
  if (destroys) {
    nodes.erase(nodes.begin() + static_cast<std::ptrdiff_t>(place));  // Its handle is free again.
    return;
  }
  Node& node = nodes[place];
  const std::uint64_t holder = node.holder;
  const bool runs = node.runs;
  if (as_operation(change).is_operation()) node = make_node(change, cuda_state);
  node.node = change.node;
  node.holder = holder;
  node.runs = change.work == Kind::other ? change.value != 0 : runs;
}

void Graphs::derive(const Event& event) {
  Graph* graph = find(event.handle);
  if (event.result != 0) {
    if (graph) graph->refused_change = event;
    return;
  }
  const Graph* source = find(event.source);
  if (!source) {
    graphs_.erase(event.handle);
    return;
  }
  Graph derived{source->work};
  derived.is_executable = event.text != "cuGraphClone";
  if (graph) {
    derived.last_stream = graph->last_stream;
    derived.last_launch = graph->last_launch;
  }
  // Bodies are filled after their node is made, and each may hold further ones.
  std::set<std::uint64_t> seen;
  while (!derived.work->bodies.empty()) {
    Work& work = own_work(derived);
    const std::uint64_t handle = work.bodies.back();
    work.bodies.pop_back();
    if (const Graph* body = find(handle); body && seen.insert(handle).second)
      append(work, *body->work);
  }
  graphs_[event.handle] = std::move(derived);
}

void Graphs::apply(const Event& event, const CudaState& cuda_state) {
  if (event.kind == Kind::graph_derive) return derive(event);
  if (event.kind == Kind::node_change) return change_node(event, cuda_state);
  if (event.result != 0) return;
  if (event.kind == Kind::node_add) add_node(event, cuda_state);
  if (event.kind == Kind::node_select) selected_[event.thread] = event;
  if (event.kind == Kind::graph_destroy || event.kind == Kind::graph_create)
    graphs_.erase(event.handle);
  if (Graph* graph = event.kind == Kind::graph_patch ? find(event.handle) : nullptr)
    graph->patched = true;
}

}  // namespace stepgraph::rules

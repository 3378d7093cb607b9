#include "step/capture/timed_nodes.hpp"

#include <fmt/format.h>

#include "rules/model/traced_step.hpp"

namespace stepgraph::detail {
namespace {

// The library's operations launch their kernels from its own files, which is no help to the user.
std::string source_of(const trace::Event& work, const plan::Origin& origin) {
  const bool is_librarys = work.kernel && work.kernel->name.starts_with("_ZN9stepgraph");
  if (!origin.source.empty() && !(origin.is_launch && is_librarys)) return origin.source;
  const trace::StackFrame* lead = work.stack->user_frames().empty() ? nullptr : work.stack->lead();
  return lead != nullptr && lead->line > 0 ? fmt::format("{}:{}", lead->file, lead->line) : "";
}

}  // namespace

std::vector<plan::Origin> origins_of(const Recording& recording) {
  const auto& known = recording.footprint.notes.origins;
  const record::CapturedGraph& graph = recording.graph();
  std::vector<plan::Origin> origins(graph.handles.size());
  for (std::size_t node = 0; node < origins.size(); ++node) {
    const plan::Graph::Note& note = graph.model.notes[node];
    if (const auto found = known.find(graph.handles[node].node); found != known.end()) {
      origins[node] = found->second;
    } else if (note.is_branch || note.part_of) {
      origins[node].declared = plan::Origin::Declared::in_doubt;
    }
  }
  return origins;
}

std::vector<TimedNode> nodes_to_time(const plan::Graph& graph,
                                     const std::vector<plan::Origin>& origins) {
  std::vector<TimedNode> nodes;
  std::vector<std::size_t> places(graph.nodes.size());
  for (std::size_t node = 0; node < graph.nodes.size(); ++node) {
    const plan::Graph::Note& note = graph.notes[node];
    if (note.is_inner) continue;
    const trace::Event& work = graph.nodes[note.part_of.value_or(node)];
    const char* other = note.is_branch ? "a branch" : "(no kernel)";
    places[node] = nodes.size();
    nodes.push_back({.kernel = work.is_operation() ? rules::describe(work) : other,
                     .section = note.section,
                     .parents = graph.scheduled[node],
                     .node = node,
                     .source = source_of(work, origins[node]),
                     .is_in_body = !work.kernel || !is_exchange_kernel(work.kernel->name)});
  }
  for (TimedNode& node : nodes) {
    for (std::size_t& parent : node.parents) parent = places[parent];
  }
  return nodes;
}

}  // namespace stepgraph::detail

#include "rules/model/graphs.hpp"

#include <algorithm>
#include <limits>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {

using trace::Event;
using trace::Kind;

bool still_exists(const Pointer& pointer, const CudaState& cuda_state) {
  const Region* now = cuda_state.allocation_at(pointer.address);
  return now && (pointer.allocation.mapped || now->born == pointer.allocation.born);
}

Graph& Graphs::add(std::uint64_t handle, TracedStep step) {
  auto capture = std::make_shared<Capture>();
  capture->begin = std::move(step.begin);
  capture->empty = true;
  for (Call& call : step.calls) {
    if (!call.inside) continue;
    // Every replay records such an event anew.
    if (call.kind == Kind::event_record && call.has(trace::flag::external)) {
      event_after_[call.handle] = std::numeric_limits<std::uint64_t>::max();
    }
    if (call.kind == Kind::allocate || call.has(trace::flag::external)) capture->empty = false;
    if (!call.is_operation()) continue;
    // Stream-ordered memory from within the capture belongs to the graph.
    std::erase_if(call.pointers, [&](const Pointer& pointer) {
      return pointer.allocation.born >= step.born && pointer.allocation.stream_ordered;
    });
    capture->empty = false;
    capture->operations.push_back(std::move(call));
  }
  return graphs_[handle] = {std::move(capture)};
}

void Graphs::check_launch(Graph& graph, const CudaState& cuda_state, Findings& findings) {
  if (graph.checked_at > cuda_state.last_release()) return;
  if (graph.checked_at == 0) check_empty_graph(graph, findings);
  graph.checked_at = cuda_state.now();
  check_freed_memory(graph, cuda_state, findings);
  check_freed_host_buffer(graph, cuda_state, findings);
}

void Graphs::follow_ordering(const Event& event) {
  // The legacy stream also waits for every blocking stream, and which those are is not recorded.
  const auto after_stream = [&] {
    return event.stream <= trace::legacy_stream ? replays_ : stream_after_[event.stream];
  };
  if (event.kind == Kind::event_record && !event.has(trace::flag::external)) {
    event_after_[event.handle] = after_stream();
  } else if (event.kind == Kind::event_wait) {
    stream_after_[event.stream] =
        std::max(after_stream(), std::min(event_after_[event.handle], replays_));
  } else if (event.kind == Kind::synchronize || event.kind == Kind::query) {
    const std::uint64_t reached = event.handle != 0 ? event_after_[event.handle] : after_stream();
    host_after_ = std::max(host_after_, std::min(reached, replays_));
  } else if (event.kind == Kind::copy && event.memory != trace::Memory::device &&
             (event.has(trace::flag::blocking) || event.memory == trace::Memory::pageable)) {
    host_after_ = std::max(host_after_, after_stream());
  }
}

void Graphs::apply(const Event& event, const CudaState& cuda_state, Findings& findings) {
  if (event.result != 0 || graphs_.empty()) return;
  follow_ordering(event);
  const auto graph = graphs_.find(event.handle);
  const bool known = graph != graphs_.end();
  if (event.kind == Kind::graph_launch && known) {
    check_launch(graph->second, cuda_state, findings);
    graph->second.last_launch = stream_after_[event.stream] = ++replays_;
  } else if (event.kind == Kind::graph_derive && graphs_.contains(event.source)) {
    const std::uint64_t last_launch = known ? graph->second.last_launch : 0;
    auto capture = graphs_[event.source].capture;
    graphs_[event.handle] = {std::move(capture), false, 0, last_launch};
  } else if ((event.kind == Kind::graph_derive || event.kind == Kind::graph_destroy) && known) {
    graphs_.erase(graph);
  } else if (event.kind == Kind::graph_patch && known) {
    graph->second.patched = true;
  } else if (event.kind == Kind::host_write) {
    for (const auto& [handle, replayed] : graphs_) {
      if (replayed.last_launch > host_after_)
        check_rewritten_host_buffer(replayed, event, findings);
    }
  }
}

}  // namespace stepgraph::rules

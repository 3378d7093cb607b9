#include "rules/replay/replays.hpp"

#include <algorithm>
#include <unordered_set>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {
namespace {

using trace::Event;
using trace::Kind;

void check_lifetimes(Graph& graph, const CudaState& cuda_state, Findings& findings) {
  if (graph.checked_at > cuda_state.last_release()) return;
  graph.checked_at = cuda_state.now();
  check_empty_graph(graph, findings);
  check_freed_memory(graph, cuda_state, findings);
  check_freed_host_buffer(graph, cuda_state, findings);
  check_dead_pageable(graph, cuda_state, findings);
  check_unloaded_module(graph, cuda_state, findings);
}

}  // namespace

void Replays::add_capture(std::uint64_t handle, TracedStep step, bool checks_at_once,
                          const CudaState& cuda_state, Findings& findings) {
  const std::uint64_t born = step.born;
  if (checks_at_once) graphs_ = {};
  Graph& graph = graphs_.add(handle, std::move(step));
  if (checks_at_once) return check_lifetimes(graph, cuda_state, findings);
  Work& work = *graph.work;
  if (!work.is_self_checking) warm_up_.judge(work, born);
  pools_.add_capture(work, born, cuda_state);
  inputs_.add_graph(work);
  std::unordered_set<std::uint64_t> keys;
  for (const Node& node : work.nodes) {
    if (keys.insert(warm_up_key(node)).second) ++captures_of_[warm_up_key(node)];
    if (node.kind == Kind::copy && node.handle != 0) refilled_at_[node.source] = 0;
  }
}

bool Replays::is_replay(const Event& event) {
  const Graph* graph = event.kind == Kind::graph_launch ? graphs_.find(event.handle) : nullptr;
  return graph && !graph->work->is_internal;
}

void Replays::launch(Graph& graph, const Call& call, const CudaState& cuda_state,
                     Findings& findings) {
  ++replays_;
  has_unknown_patches_ |= graph.patched;
  check_lifetimes(graph, cuda_state, findings);
  check_refused_change(graph, findings);
  const bool has_frozen_setting = check_frozen_settings(graph, settings_, findings);
  if (!timeline_.is_done({graph.last_stream, graph.last_launch}))
    check_unawaited_pageable(graph, findings);
  inputs_.check_rebound(graph, cuda_state, findings);
  inputs_.check_remapped(graph, cuda_state, findings);
  for (const auto& memory : graph.work->memory) {
    pools_.check_launch(*memory, {call.stream, call.number}, timeline_, findings);
  }
  graph.last_stream = call.stream;
  graph.last_launch = call.number;
  if (++graph.launches != threshold::stale_launches) return;
  for (const Node& node : graph.work->nodes) {
    if (!node.runs || node.if_stale.empty() || stale_.contains(warm_up_key(node))) continue;
    for (Finding finding : node.if_stale) {
      // The setting's name says more than the argument that carries it.
      if (has_frozen_setting && node.in_optimizer && finding.rule == Rule::frozen_value) continue;
      if (graph.patched) finding.level = Level::note;
      stale_.insert({warm_up_key(node), {std::move(finding), node.source}});
    }
  }
}

void Replays::follow_host_write(const Call& write, const CudaState& cuda_state,
                                Findings& findings) {
  if (const auto known = refilled_at_.find(write.address); known != refilled_at_.end())
    known->second = write.number;
  for (const auto& [handle, graph] : graphs_.all()) {
    if (!timeline_.is_done({graph.last_stream, graph.last_launch}))
      check_rewritten_host_buffer(graph, write, cuda_state, findings);
  }
}

void Replays::follow_communicator(const Call& range) {
  if (range.kind == Kind::range_end) {
    if (ending_communicator_ && ending_communicator_->handle == range.handle)
      ending_communicator_.reset();
    return;
  }
  for (const auto& [handle, graph] : graphs_.all()) {
    const auto is_collective = [](const Node& node) {
      return node.kernel && node.kernel->is_nccls();
    };
    if (std::ranges::any_of(graph.work->nodes, is_collective)) ending_communicator_ = range;
  }
}

void Replays::apply(const Call& call, bool capture_open, const CudaState& cuda_state,
                    Findings& findings) {
  const bool is_eager = !capture_open && call.result == 0;
  if (is_eager || call.has(trace::flag::external)) timeline_.apply(call, call.number, cuda_state);
  graphs_.apply(call, cuda_state);
  pools_.apply(call, cuda_state);
  inputs_.apply(call);
  if (is_replay(call)) {
    launch(*graphs_.find(call.handle), call, cuda_state, findings);
  } else if (Graph* internal =
                 call.kind == Kind::graph_launch ? graphs_.find(call.handle) : nullptr) {
    check_lifetimes(*internal, cuda_state, findings);
  } else if (call.is_operation() && is_eager) {
    if (keeps_warm_up_) warm_up_.add(call);
    pools_.check_eager(call, findings);
    inputs_.add_eager(call, cuda_state);
  } else if (call.kind == Kind::graph_refusal) {
    check_refused_launch(call, graphs_.find(call.handle), findings);
  } else if (call.kind == Kind::graph_derive && call.result == 0) {
    if (const Graph* graph = graphs_.find(call.handle)) inputs_.add_graph(*graph->work);
  } else if (call.kind == Kind::host_write) {
    follow_host_write(call, cuda_state, findings);
  } else if (call.kind == Kind::optimizer_begin || call.kind == Kind::optimizer_settings) {
    settings_[call.handle] = call.text;
  } else if (call.kind == Kind::range_end || trace::ends_communicator(call)) {
    follow_communicator(call);
  } else if (!capture_open) {
    check_captured_event(call, cuda_state, findings);
  }
}

void Replays::finish(Findings& findings) const {
  if (ending_communicator_) report_hanging_communicator(*ending_communicator_, findings);
  for (auto [key, suspicion] : stale_) {
    const auto refilled = refilled_at_.find(suspicion.source);
    if (suspicion.finding.rule == Rule::host_buffer && refilled != refilled_at_.end() &&
        refilled->second != 0)
      continue;
    // A program that captures the same work again may keep one graph for each value.
    const auto captures = captures_of_.find(key);
    if (captures != captures_of_.end() && captures->second > 1)
      suspicion.finding.level = Level::note;
    findings.add(std::move(suspicion.finding));
  }
}

}  // namespace stepgraph::rules

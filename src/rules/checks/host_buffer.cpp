#include <algorithm>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {
namespace {

using trace::Event;
using trace::Kind;

bool reads(const Call& call, const Event& write) {
  return call.kind == Kind::copy &&
         (call.source_memory == trace::Memory::pinned || call.has(trace::flag::followed)) &&
         call.source < write.address + write.bytes && write.address < call.source + call.bytes;
}

/// Whether the change may be the work of one of `calls`, which a replay repeats.
bool may_be_own_write(const auto& calls, const Event& write) {
  return std::ranges::any_of(calls, [&](const Call& call) {
    if (call.kind == Kind::host_function) return true;
    if (call.kind == Kind::copy && call.memory == trace::Memory::pageable) {
      return call.address < write.address + write.bytes &&
             write.address < call.address + call.bytes;
    }
    return call.is_operation() && std::ranges::any_of(call.pointers, [&](const Pointer& pointer) {
             if (pointer.offset == Pointer::source) return false;
             const Region& region = pointer.allocation;
             const std::uint64_t end = call.kind == Kind::kernel ? region.address + region.bytes
                                                                 : pointer.address + call.bytes;
             return pointer.address < write.address + write.bytes && write.address < end;
           });
  });
}

/// Whether no kernel lies on one side of it.
bool is_at_edge(const TracedStep& step, const Call& copy) {
  const auto is_kernel = [](const Call& call) { return call.kind == Kind::kernel; };
  return std::none_of(step.calls.data(), &copy, is_kernel) ||
         std::none_of(&copy, step.calls.data() + step.calls.size(), is_kernel);
}

}  // namespace

void check_unfilled_host_buffer(const Slot& slot, Findings& findings) {
  const auto contents = slot.words.find(Slot::contents);
  if (contents == slot.words.end() || !contents->second.changed(Phase::steady) ||
      !contents->second.changed(Phase::capture))
    return;
  findings.add(slot.latest,
               {Rule::host_buffer, Level::error,
                "the host filled the source of this copy for each eager step, and for no replay",
                "every replay copies the contents that the capture left",
                "fill that same buffer before each replay, after waiting for the one before"});
}

void check_host_buffer(const TracedStep& step, Findings& findings) {
  const bool is_unmarked = !step.captured() && step.begin.value != 0;
  for (const Call& write : step.calls) {
    if (write.kind != Kind::host_write || may_be_own_write(step.calls, write)) continue;
    // Without a mark at the step's start, a write that is noticed late may have come before it.
    if (is_unmarked && !write.has(trace::flag::timed)) continue;
    for (const Call& call : step.calls) {
      if (!call.inside || !reads(call, write)) continue;
      if (is_unmarked && (call.number < write.number || (step.inferred && is_at_edge(step, call))))
        continue;
      // A program that captures may fill the buffer itself before each replay.
      findings.add(
          call,
          {Rule::host_buffer, error_if(!step.captured()),
           "the step's host code writes the pinned buffer that this copy reads",
           "a replay runs no host code, so it would copy stale contents",
           help_for(call,
                    "fill the buffer before each step, for example through a stepgraph::Input",
                    "upload before the step, with static.copy_(batch, non_blocking=True)")});
    }
  }
}

void check_freed_host_buffer(const Graph& graph, const CudaState& cuda_state, Findings& findings) {
  for (const Node& call : graph.work->nodes) {
    if (call.kind != Kind::copy || !call.runs) continue;
    for (const Pointer& pointer : call.pointers) {
      if (pointer.allocation.memory != trace::Memory::pinned || still_exists(pointer, cuda_state)) {
        continue;
      }
      findings.add(call, {Rule::host_buffer, error_if(!graph.patched),
                          "a graph is replayed after the pinned buffer of this copy was freed",
                          "the replay uses whatever is there now, or crashes the process",
                          "keep the buffer for as long as the graph, or capture again"});
    }
  }
}

void check_rewritten_host_buffer(const Graph& graph, const Event& write,
                                 const CudaState& cuda_state, Findings& findings) {
  if (may_be_own_write(graph.work->nodes, write)) return;
  for (const Node& call : graph.work->nodes) {
    if (!call.runs || !reads(call, write) || cuda_state.is_gone(call.source, call.number)) continue;
    findings.add(call, {Rule::host_buffer, error_if(!graph.patched),
                        "the host rewrites the source of this copy while a replay may be pending",
                        "nothing waited for that replay, so it may copy the new contents",
                        "wait for an event recorded after the replay before writing, or use a "
                        "stepgraph::Input"});
  }
}

}  // namespace stepgraph::rules

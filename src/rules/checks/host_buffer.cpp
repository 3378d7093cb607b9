#include <algorithm>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {
namespace {

using trace::Event;
using trace::Kind;

bool reads(const Call& call, const Event& write) {
  return call.kind == Kind::copy && call.source_memory == trace::Memory::pinned &&
         call.source < write.address + write.bytes && write.address < call.source + call.bytes;
}

/// Whether the change may be the work of one of `calls`, which a replay repeats.
bool may_be_own_write(const std::vector<Call>& calls, const Event& write) {
  return std::ranges::any_of(calls, [&](const Call& call) {
    if (call.kind == Kind::host_function) return true;
    return call.is_operation() && std::ranges::any_of(call.pointers, [&](const Pointer& pointer) {
             if (pointer.offset == Pointer::source) return false;
             const Region& region = pointer.allocation;
             const std::uint64_t end = call.kind == Kind::kernel ? region.address + region.bytes
                                                                 : pointer.address + call.bytes;
             return pointer.address < write.address + write.bytes && write.address < end;
           });
  });
}

}  // namespace

void check_host_buffer(const TracedStep& step, Findings& findings) {
  // Without a mark at the step's start, a write that came before it cannot be told apart.
  if (!step.captured() && step.begin.value != 0) return;
  for (const Call& write : step.calls) {
    if (write.kind != Kind::host_write || may_be_own_write(step.calls, write)) continue;
    for (const Call& call : step.calls) {
      if (!call.inside || !reads(call, write)) continue;
      // A program that captures may fill the buffer itself before each replay.
      findings.add(call, {Rule::host_buffer, error_if(!step.captured()),
                          "the step's host code writes the pinned buffer that this copy reads",
                          "a replay runs no host code, so it would copy stale contents",
                          "fill the buffer before each step, for example through a "
                          "stepgraph::Input"});
    }
  }
}

void check_freed_host_buffer(const Graph& graph, const CudaState& cuda_state, Findings& findings) {
  for (const Call& call : graph.operations()) {
    if (call.kind != Kind::copy) continue;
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

void check_rewritten_host_buffer(const Graph& graph, const Event& write, Findings& findings) {
  if (may_be_own_write(graph.operations(), write)) return;
  for (const Call& call : graph.operations()) {
    if (!reads(call, write)) continue;
    findings.add(call, {Rule::host_buffer, error_if(!graph.patched),
                        "the host rewrites the source of this copy while a replay may be pending",
                        "nothing waited for that replay, so it may copy the new contents",
                        "wait for an event recorded after the replay before writing, or use a "
                        "stepgraph::Input"});
  }
}

}  // namespace stepgraph::rules

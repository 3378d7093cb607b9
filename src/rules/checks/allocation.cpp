#include <fmt/format.h>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {
namespace {

using trace::Kind;

/// What the call does that a capture forbids, or nothing.
std::string offence(const TracedStep& step, const Call& call) {
  if (call.kind == Kind::other) {
    const bool refused = was_refused(call) && call.text.find("Elapsed") == std::string::npos &&
                         call.text.find("Destroy") == std::string::npos;
    return refused ? "sets up or tears down a CUDA resource" : "";
  }
  if ((call.kind != Kind::allocate && call.kind != Kind::free) || call.has(trace::flag::mapped)) {
    return {};
  }
  const char* memory = call.memory == trace::Memory::pinned ? "pinned memory" : "device memory";
  if (call.stream != trace::no_stream) {
    // Stream-ordered memory becomes the graph's own, but a graph cannot free anybody else's.
    const Pointer* freed = call.pointer_at(Pointer::destination);
    const bool foreign = freed && call.inside && freed->allocation.born < step.born;
    const bool broken = step.captured() ? call.result != 0 && call.result != 901 : foreign;
    return broken && call.kind == Kind::free ? "frees memory that was allocated before it" : "";
  }
  if (!step.is_broken_by(call, true)) return {};
  if (call.kind == Kind::allocate) {
    return fmt::format("allocates {} bytes of {}", call.bytes, memory);
  }
  if (call.address != 0) return fmt::format("frees {}", memory);
  return was_refused(call) ? "initialises a library" : "";  // They start CUDA by freeing null.
}

}  // namespace

void check_allocation(const TracedStep& step, Findings& findings) {
  for (const Call& call : step.calls) {
    if (!call.own_thread) continue;
    const std::string what = offence(step, call);
    if (what.empty()) continue;
    // A caching allocator that asks about capture first grows legally during one.
    const bool adapts = !was_refused(call) && (call.capture_aware || is_from_allocator(call));
    if (adapts && call.kind == Kind::allocate && call.capture_aware) continue;
    findings.add(call, {Rule::allocation, error_if(!adapts),
                        fmt::format("the step {} ({})", what, describe(call)), step.breakage(),
                        help_for(call,
                                 "do it once before the first step, or use cudaMallocAsync or "
                                 "stepgraph::Frame::empty for a temporary",
                                 "do it once before the first step, and keep pin_memory() and "
                                 "empty_cache() outside it")});
  }
}

}  // namespace stepgraph::rules

#include "step/validate/call_watch.hpp"

#include <atomic>
#include <unordered_set>

#include "step/validate/stack_addresses.hpp"

namespace stepgraph::detail {
namespace {

bool is_pinned(std::uint64_t address) {
  cudaPointerAttributes attributes{};
  cuda::ignore(cudaPointerGetAttributes(&attributes, reinterpret_cast<const void*>(address)));
  return attributes.type == cudaMemoryTypeHost;
}

}  // namespace

void warn_if_unattached(const record::Watch& watch, const Warn& warn) {
  static std::atomic<bool> said{false};
  if (watch.attached() || said.exchange(true)) return;
  warn(watch.attachment().detail +
       "; CUDA calls are not watched, so only the graph is inspected and audited");
}

CallWatch::CallWatch(const std::string& step, Device& device, const Warn& warn,
                 std::span<const trace::Event> earlier) {
  warn_if_unattached(watch_, warn);
  for (const trace::Event& call : earlier) {
    if (call.kind == trace::Kind::copy && !call.has(trace::flag::muted) && call.bytes > 0 &&
        is_pinned(call.source) && is_pinned(call.source + call.bytes - 1)) {
      watch_.add_copy_source(call.source, call.bytes);
    }
  }
  watch_.begin_step(step, device.stream());
  watch_.add_temporary(device.pool().arena(), device.pool().arena_capacity());
}

std::vector<trace::Event> CallWatch::finish() {
  watch_.end_step();
  std::vector<trace::Event> events = watch_.take();
  level_stack_addresses(events);
  return events;
}

CapturedWork sort_captured_work(std::span<const trace::Event> events) {
  using trace::Kind;
  CapturedWork work;
  const trace::Event* begin = nullptr;
  std::unordered_set<std::uint64_t> streams;
  std::unordered_set<std::uint64_t> forks;
  for (const trace::Event& event : events) {
    if (event.kind == Kind::step_begin) {
      begin = &event;
      streams.insert(event.stream);
    }
    if (begin == nullptr || event.result != 0) continue;
    if (event.kind == Kind::capture_begin && event.thread == begin->thread) {
      streams.insert(event.stream);  // An arm of a branch.
    }
    const bool inside = streams.contains(event.stream);
    if (event.kind == Kind::event_record && inside) forks.insert(event.handle);
    if (event.kind == Kind::event_wait && forks.contains(event.handle))
      streams.insert(event.stream);
    if (!event.is_operation() || event.has(trace::flag::muted)) continue;
    if (inside) work.captured.push_back(event);
    work.escaped |= !inside && event.thread == begin->thread;
  }
  return work;
}

}  // namespace stepgraph::detail

#include "step/validate/call_watch.hpp"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <unordered_map>
#include <unordered_set>

#include "record/graph_reader.hpp"
#include "step/validate/stack_addresses.hpp"

namespace stepgraph::detail {
namespace {

bool is_pinned(std::uint64_t address) {
  cudaPointerAttributes attributes{};
  cuda::ignore(cudaPointerGetAttributes(&attributes, reinterpret_cast<const void*>(address)));
  return attributes.type == cudaMemoryTypeHost;
}

/// Whether NCCL started the thread of this call. A non-blocking communicator launches from one.
bool is_on_nccls_thread(const trace::Event& event) {
  if (!event.stack) return false;
  bool is_nccls = false;
  for (const trace::FramePtr& frame : event.stack->frames()) {
    const auto is_in = [&](const char* name) {
      return frame->module.find(name) != std::string::npos;
    };
    if (frame->module.empty() || is_in("/libc.so") || is_in("/libc-") || is_in("/libpthread"))
      continue;
    is_nccls = is_in("/libnccl");
  }
  return is_nccls;
}

/// Another thread works for another Context if it uses that one's streams. Otherwise it may be a
/// helper of the body, and so is in the part that the body is in.
void attribute_other_threads(std::vector<trace::Event>& events, const Device& device) {
  const auto begin = std::ranges::find(events, trace::Kind::step_begin, &trace::Event::kind);
  if (begin == events.end()) return;
  const trace::Event* own = &*begin;
  for (trace::Event& event : std::span{begin, events.end()}.subspan(1)) {
    if (event.thread == own->thread) {
      if (!event.has(trace::flag::muted) || event.in_body) own = &event;
    } else if (is_on_nccls_thread(event)) {
      event.flags |= trace::flag::muted;
    } else if (device.is_stream_of_another(reinterpret_cast<cudaStream_t>(event.stream))) {
      event.in_body = true;
    } else if (!event.in_body && own != &*begin) {
      event.part = own->part;
      event.visit = own->visit;
    }
  }
}

}  // namespace

void warn_if_unattached(const record::Watch& watch, const Warn& warn) {
  static std::atomic<bool> said{false};
  if (watch.attached() || said.exchange(true)) return;
  warn(watch.attachment().detail +
       "; CUDA calls are not watched, so only the graph is inspected and audited");
}

CallWatch::CallWatch(const std::string& step, Device& device, const Warn& warn,
                     std::span<const trace::Event> earlier)
    : device_{device} {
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

void CallWatch::begin_break() { std::ranges::move(watch_.take(), std::back_inserter(events_)); }

void CallWatch::end_break() {
  for (trace::Event& event : watch_.take()) {
    event.flags |= trace::flag::muted;
    events_.push_back(std::move(event));
  }
}

std::vector<trace::Event> CallWatch::finish() {
  watch_.end_step();
  std::ranges::move(watch_.take(), std::back_inserter(events_));
  drop_other_captures(events_);
  attribute_other_threads(events_, device_);
  level_stack_addresses(events_);
  return std::move(events_);
}

void drop_other_captures(std::vector<trace::Event>& events) {
  using trace::Kind;
  const auto begin = std::ranges::find(events, Kind::step_begin, &trace::Event::kind);
  if (begin == events.end()) return;
  const std::uint32_t own_thread = begin->thread;
  const std::uint64_t own_stream = begin->stream;
  bool is_in_own = false;
  std::unordered_map<std::uint32_t, int> open_others;  // By thread.
  std::erase_if(events, [&](const trace::Event& event) {
    int& open = open_others[event.thread];
    const bool is_own = open == 0 && event.thread == own_thread;
    if (event.kind == Kind::capture_begin && event.result == 0) {
      is_in_own |= is_own && event.stream == own_stream;
      // A capture by the body itself stays, to be judged.
      if (is_own && (is_in_own || !event.has(trace::flag::muted))) return false;
      ++open;
    } else if (event.kind == Kind::capture_end && open > 0) {
      --open;
      return true;
    }
    const bool is_about_memory = event.kind >= Kind::allocate && event.kind <= Kind::host_write;
    return open > 0 && !is_about_memory;
  });
}

CapturedWork sort_captured_work(std::span<const trace::Event> events,
                                const std::function<bool(std::uint64_t)>& is_in_pool) {
  using trace::Kind;
  CapturedWork work;
  const trace::Event* begin = nullptr;
  std::unordered_set<std::uint64_t> streams;
  std::unordered_set<std::uint64_t> forks;
  std::vector<const trace::Event*> on_helpers;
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
    // Copies are what loaders and loggers do.
    const bool computes = event.kind == Kind::kernel || event.kind == Kind::memset;
    if (!inside && computes && !event.in_body) on_helpers.push_back(&event);
  }
  if (on_helpers.empty()) return work;
  std::unordered_set<std::uint64_t> words;
  for (const trace::Event& call : work.captured) {
    record::each_word(call, [&](std::uint64_t word, std::uint32_t) {
      if (word >> 32U != 0) words.insert(word);
    });
  }
  for (const trace::Event* call : on_helpers) {
    record::each_word(*call, [&](std::uint64_t word, std::uint32_t) {
      work.escaped_on_helper |= words.contains(word) || is_in_pool(word);
    });
  }
  return work;
}

}  // namespace stepgraph::detail

#include "rules/model/cuda_state.hpp"

#include <algorithm>
#include <cstring>

#include "rules/model/access.hpp"
#include "trace/hash.hpp"

namespace stepgraph::rules {

using trace::Event;
using trace::FieldType;
using trace::Kind;

std::uint64_t word_at(const std::vector<std::uint8_t>& bytes, std::size_t offset) {
  std::uint64_t word = 0;
  if (offset + sizeof word <= bytes.size()) {
    std::memcpy(&word, &bytes[offset], sizeof word);
  } else if (offset < bytes.size()) {
    std::memcpy(&word, &bytes[offset], bytes.size() - offset);
  }
  return word;
}

std::uint64_t whole_path(const Event& call) {
  return trace::hash_mix(call.stack->path(), call.stack->library_path());
}

const Pointer* Call::pointer_at(std::uint32_t offset) const {
  const auto found = std::ranges::lower_bound(pointers, offset, {}, &Pointer::offset);
  return found != pointers.end() && found->offset == offset ? &*found : nullptr;
}

bool CudaState::Thread::is_aware(const Event& event) const {
  return asked_at == event.stack->path() && !(launched_since && event.kind == Kind::kernel);
}

Call CudaState::describe(const Event& event) const {
  Call call;
  static_cast<Event&>(call) = event;
  call.number = now_;
  call.in_optimizer = optimizer_depth_ > 0;
  const auto add_pointer = [&](std::uint32_t offset, std::uint64_t address) {
    const Region* allocation = address >> 20 != 0 ? allocations_.find(address) : nullptr;
    if (!allocation) return;
    const Region* block = blocks_.find(address);
    call.pointers.push_back(
        {offset, address, *allocation, block ? std::optional{*block} : std::nullopt, has_blocks_});
    if (block && block->maker == 0) call.pointers.back().block->maker = whole_path(event);
  };
  if (event.kind == Kind::kernel) {
    for (const trace::Field& field : event.kernel->fields) {
      if (field.type == FieldType::floating) continue;
      for (auto at = (field.offset + 7) / 8 * 8; at + 8 <= field.offset + field.size; at += 8) {
        add_pointer(at, word_at(event.arguments, at));
      }
    }
  } else if (event.is_operation() || event.kind == Kind::free) {
    add_pointer(Pointer::destination, event.address);
    add_pointer(Pointer::source, event.source);
  }
  if (const auto stream = streams_.find(event.stream); stream != streams_.end()) {
    call.stream_device = stream->second.device;
  }
  if (const auto known = events_.find(event.handle);
      known != events_.end() && !event.is_operation()) {
    call.event_device = known->second.device;
    call.never_recorded = !known->second.used;
  }
  if (const auto thread = threads_.find(event.thread); thread != threads_.end()) {
    call.relaxed = thread->second.relaxed;
    call.capture_aware = thread->second.is_aware(event);
    call.graph_aware = call.capture_aware && thread->second.asked_for_graph;
    if (thread->second.drawn_at == whole_path(event))
      call.random_offset = thread->second.random_offset;
  }
  return call;
}

void CudaState::follow_thread(const Event& event) {
  if (event.kind == Kind::capture_mode) {
    threads_[event.thread].relaxed = event.value == std::uint64_t(trace::CaptureMode::relaxed);
  } else if (event.kind == Kind::capture_query) {
    Thread& thread = threads_[event.thread];
    thread.asked_for_graph = event.text.starts_with("cuStreamGetCaptureInfo") ||
                             (thread.asked_for_graph && thread.is_aware(event));
    thread.asked_at = event.stack->path();
    thread.launched_since = false;
  } else if (event.kind == Kind::random_draw) {
    threads_[event.thread].random_offset = event.value;
    threads_[event.thread].drawn_at = whole_path(event);
  } else if (event.kind == Kind::kernel) {
    // The answer is taken to hold for one launch, and for the ordering calls around it.
    const auto found = threads_.find(event.thread);
    if (found == threads_.end()) return;
    if (!found->second.is_aware(event)) found->second.asked_at.reset();
    found->second.launched_since = true;
  }
}

void CudaState::apply(const Event& event, bool capture_open) {
  const std::uint64_t now = now_++;
  follow_thread(event);
  if (event.result != 0) return;
  Region region{event.address,
                event.bytes,
                now,
                event.memory,
                event.device,
                event.has(trace::flag::mapped) || event.kind == Kind::memory_found,
                event.kind == Kind::memory_found,
                event.stream != trace::no_stream,
                capture_open};
  switch (event.kind) {
    case Kind::memory_found:
      if (!allocations_.find(event.address)) allocations_.insert(region);
      break;
    case Kind::allocate:
      region.maker = whole_path(event);
      if (region.mapped && event.handle != 0) region.pages = pages_born_[event.handle];
      allocations_.insert(region);
      break;
    case Kind::pages_create: pages_born_[event.handle] = now; break;
    case Kind::module_unload: last_release_ = gone_at_[event.handle] = now; break;
    case Kind::host_free: last_release_ = gone_at_[event.address] = now; break;
    case Kind::optimizer_begin: ++optimizer_depth_; break;
    case Kind::optimizer_end: optimizer_depth_ = std::max(0, optimizer_depth_ - 1); break;
    case Kind::free:
      allocations_.erase(event.address, event.bytes);
      last_release_ = now;
      break;
    case Kind::block_allocate:
      blocks_.insert(region);
      if (Region* holder = allocations_.find(event.address); holder && capture_open)
        holder->holds_graph_blocks = true;
      has_blocks_ = true;
      last_release_ = now;
      break;
    case Kind::block_free:
      blocks_.erase(event.address, 0);
      last_release_ = now;
      break;
    case Kind::stream_create:
      streams_[event.stream] = {
          .device = event.device, .born = now, .type = static_cast<trace::StreamType>(event.value)};
      break;
    case Kind::event_create: events_[event.handle] = {event.device, now}; break;
    case Kind::event_record:
      events_[event.handle].used = true;
      events_[event.handle].captured = capture_open && !event.has(trace::flag::external);
      break;
    case Kind::peer_access: peers_.emplace(event.device, static_cast<int>(event.value)); break;
    default: break;
  }
}

void CudaState::note_use(const Call& operation, bool is_eager) {
  for (const Pointer& pointer : operation.pointers) {
    Region* buffer = (pointer.block ? blocks_ : allocations_).find(pointer.address);
    if (!buffer) continue;
    if (buffer->maker == 0) buffer->maker = whole_path(operation);
    if (is_eager && access_of(operation, pointer) == Access::write)
      buffer->filler = whole_path(operation);
  }
}

trace::StreamType CudaState::stream_type(std::uint64_t stream) const {
  if (stream >= trace::per_thread_stream) return trace::StreamType::blocking;
  const auto found = streams_.find(stream);
  return found == streams_.end() ? trace::StreamType::unknown : found->second.type;
}

bool CudaState::is_captured_event(std::uint64_t event) const {
  const auto found = events_.find(event);
  return found != events_.end() && found->second.captured;
}

bool CudaState::is_gone(std::uint64_t object, std::uint64_t since) const {
  const auto found = gone_at_.find(object);
  return found != gone_at_.end() && found->second > since;
}

std::uint64_t CudaState::stream_born(std::uint64_t stream) const {
  if (stream >= trace::per_thread_stream) return now_;
  const auto found = streams_.find(stream);
  return found == streams_.end() ? 0 : found->second.born;
}

}  // namespace stepgraph::rules

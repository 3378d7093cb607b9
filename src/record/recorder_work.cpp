// The part of the Recorder that completes an operation: its arguments, and the memory that it
// names.
#include <algorithm>
#include <cstring>

#include "record/packed.hpp"
#include "record/recorder.hpp"

namespace stepgraph::record {
namespace {

using trace::Event;
using trace::Kind;
using trace::Memory;

Event memory_found(const Allocation& found) {
  Event event;
  event.kind = Kind::memory_found;
  event.address = found.address;
  event.bytes = found.bytes;
  event.memory = found.memory;
  event.device = found.device;
  return event;
}

}  // namespace

void Recorder::describe_work(Event& event, Call& call, const CUpti_CallbackData& data) {
  const bool was_set = event.kind == Kind::node_change && event.graph == 0 && event.value != 0;
  const bool is_in_driver =
      event.kind == Kind::node_add || event.kind == Kind::node_select || was_set;
  if (is_in_driver && event.result == 0 && event.work == Kind::other) {
    event.value = 0;
    driver_.read_node(data.context, call);
  }
  const Kind work = event.node != 0 ? event.work : event.kind;
  if (work == Kind::kernel) read_arguments(call, data);
  if (work == Kind::copy) describe_copy(event, data.context);
  if (work == Kind::memset) find_memory(event.address, data.context);
  if (event.kind == Kind::node_select || (event.node == 0 && !event.is_operation())) return;

  const bool is_in_graph = open_captures_ > 0 || event.node != 0;
  if (observer_) {
    for (const Event& write : host_buffers_.recent_changes()) sink_(write);
    observer_->annotate(event, is_in_graph);
  }
  if (work == Kind::copy && event.result == 0) watch_source(event, is_in_graph);
}

void Recorder::read_arguments(Call& call, const CUpti_CallbackData& data) {
  Event& event = call.event;
  // A launch that failed for any other reason may have been given wild pointers.
  if (event.result != 0 && !event.hit_capture()) {
    static const auto* const unknown = new trace::KernelPtr{trace::make_kernel({}, 0, {})};
    event.kernel = *unknown;
    return;
  }
  std::string node_name;
  if (event.node != 0) node_name = driver_.name(data.context, call.kernel);
  const char* name = event.node == 0 && data.symbolName ? data.symbolName : node_name.c_str();
  trace::KernelPtr& kernel = kernels_[call.kernel];
  if (!kernel || kernel->name != name) {
    kernel = trace::make_kernel(name, reinterpret_cast<std::uintptr_t>(call.kernel),
                                driver_.parameters(data.context, call.kernel),
                                observer_ ? driver_.module(data.context, call.kernel) : 0);
  }
  event.kernel = kernel;
  const auto& parameters = kernel->parameters;
  if (parameters.empty()) return;
  event.arguments.resize(parameters.back().offset + parameters.back().size);
  for (std::size_t i = 0; call.arguments && i < parameters.size(); ++i) {
    std::memcpy(&event.arguments[parameters[i].offset], call.arguments[i], parameters[i].size);
  }
  if (!call.arguments && call.packed_arguments)
    copy_packed_arguments(call.packed_arguments, event.arguments);

  for (std::size_t at = 0; !observer_ && at + 8 <= event.arguments.size(); at += 8) {
    std::uint64_t word = 0;
    std::memcpy(&word, &event.arguments[at], sizeof word);
    const std::uint64_t page = word >> 12;
    if (word >> 32 == 0 || word >> 48 != 0 || unknown_pages_.contains(page)) continue;
    if (!find_memory(word, data.context)) unknown_pages_.insert(page);
  }
}

void Recorder::describe_copy(Event& copy, CUcontext context) {
  const auto kind_at = [&](std::uint64_t address) {
    if (address == 0) return Memory::device;  // A CUDA array.
    const Allocation* found = find_memory(address, context);
    if (found) return found->memory;
    // A node may name a graph's own memory, which is only reserved until the launch.
    return copy.node != 0 && !is_host_memory(address) ? Memory::device : Memory::pageable;
  };
  copy.memory = kind_at(copy.address);
  copy.source_memory = kind_at(copy.source);
}

void Recorder::watch_source(Event& copy, bool is_in_graph) {
  if (copy.source_memory == Memory::pageable && (!observer_ || !is_host_memory(copy.source)))
    return;
  const bool is_followed =
      copy.source_memory == Memory::pageable && copy.has(trace::flag::followed);
  if (copy.source_memory != Memory::pinned && !is_followed) {
    if (copy.source_memory == Memory::pageable) copy.handle = fingerprint(copy.source, copy.bytes);
    return;
  }
  report_host_writes(false, copy.source);
  const Allocation* pinned = memory_.find(copy.source);
  const std::uint64_t bytes =
      pinned ? std::min(copy.bytes, pinned->address + pinned->bytes - copy.source) : copy.bytes;
  const std::uint64_t contents =
      host_buffers_.watch(copy.source, bytes, is_in_graph, observer_ && pinned && pinned->is_cudas);
  if (observer_) copy.handle = contents;
}

const Allocation* Recorder::find_memory(std::uint64_t address, CUcontext context) {
  if (const Allocation* known = memory_.find(address)) return known;
  if (const auto found = driver_.allocation(context, address)) remember_memory(*found);
  return memory_.find(address);
}

void Recorder::remember_memory(const Allocation& found) {
  memory_.insert(found);
  sink_(memory_found(found));
}

void Recorder::repeat_memory() {
  const std::lock_guard lock{mutex_};
  for (const Allocation& known : memory_.values()) sink_(memory_found(known));
}

}  // namespace stepgraph::record

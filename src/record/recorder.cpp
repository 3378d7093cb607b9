#include "record/recorder.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "record/packed.hpp"

namespace stepgraph::record {
namespace {

using trace::Event;
using trace::Kind;
using trace::Memory;

// A newer CUPTI than the one in the headers has more functions.
constexpr CUpti_CallbackId callback_ids = 2048;

thread_local bool finalize_on_exit = false;
thread_local std::uint64_t requested_capture_mode = 0;

std::uint32_t thread_id() {
  static thread_local const auto id = static_cast<std::uint32_t>(gettid());
  return id;
}

void stamp(Event& event) {
  event.thread = thread_id();
  event.allowed = thread_scope().allowed;
  event.part = thread_scope().part;
  event.visit = thread_scope().visit;
  event.in_body = thread_scope().in_body;
  if (thread_scope().muted) event.flags |= trace::flag::muted;
}

/// Kinds that no finding ever points at are spared the cost of a stack.
bool needs_stack(const Event& event) {
  switch (event.kind) {
    case Kind::stream_create:
    case Kind::event_create:
    case Kind::capture_mode:
    case Kind::graph_derive:
    case Kind::graph_patch:
    case Kind::graph_destroy: return event.hit_capture();
    default: return true;
  }
}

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

ThreadScope& thread_scope() {
  static thread_local ThreadScope scope;
  return scope;
}

std::uint64_t stream_id(std::uint64_t handle, bool default_is_per_thread) {
  if (handle == reinterpret_cast<std::uintptr_t>(CU_STREAM_PER_THREAD) ||
      (handle == 0 && default_is_per_thread)) {
    return trace::per_thread_stream | thread_id();
  }
  return handle == 0 ? trace::legacy_stream : handle;
}

Attachment Recorder::attach(bool late) {
  const Cupti& api = cupti();
  if (!api.failure.empty()) return {Availability::missing, api.failure};
  const CUptiResult status = api.subscribe(&subscriber_, &Recorder::callback, this);
  if (status == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    return {Availability::held_by_another_tool,
            "CUPTI is held by another tool, such as Nsight or a framework's profiler"};
  }
  if (status != CUPTI_SUCCESS) {
    const char* reason = "an unknown error";
    api.result_string(status, &reason);
    return {Availability::missing, std::string{"CUPTI could not start: "} + reason};
  }
  if (functions_.empty()) {
    functions_.resize(callback_ids);
    for (CUpti_CallbackId id = 1; id < callback_ids; ++id) {
      const char* name = nullptr;
      if (api.callback_name(CUPTI_CB_DOMAIN_DRIVER_API, id, &name) != CUPTI_SUCCESS || !name ||
          is_irrelevant(name)) {
        continue;
      }
      const std::string_view text = name;
      functions_[id] = {name, find_call_reader(text),
                        text.ends_with("_ptsz") || text.ends_with("_ptds"),
                        text.starts_with("cuMemcpy") && text.find("Async") != text.npos};
    }
  }
  {
    const std::lock_guard lock{mutex_};
    late_ = late;
  }
  attached_ = true;
  set_recording(true);
  return {Availability::attached, {}};
}

void Recorder::set_recording(bool recording) {
  recording_ = recording;
  for (CUpti_CallbackId id = 1; id < callback_ids; ++id) {
    const Function& function = functions_[id];
    if (!function.name) continue;
    const bool detaches = function.name == std::string_view{"cuDriverGetVersion"};
    cupti().enable_callback(recording || function.is_async_copy || detaches ? 1 : 0, subscriber_,
                            CUPTI_CB_DOMAIN_DRIVER_API, id);
  }
  if (!recording) forget();
}

// It waits for callbacks that are under way; later ones see that nothing is being recorded.
void Recorder::forget() {
  const std::lock_guard lock{mutex_};
  open_captures_ = 0;
  host_buffers_ = {};
  memory_ = {};
  unknown_pages_.clear();
  devices_.clear();
}

void Recorder::detach() {
  attached_ = recording_ = false;
  forget();
  // Unsubscribing would leave graph launches ten times slower. cuptiFinalize does not, but while
  // other threads use CUDA it is safe only inside an exit callback.
  finalize_on_exit = true;
  touch_driver();
  if (std::exchange(finalize_on_exit, false)) {
    cupti().unsubscribe(subscriber_);
  }
}

void CUPTIAPI Recorder::callback(void* self, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                 const void* data) {
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API || DriverQueries::is_answering()) return;
  auto& recorder = *static_cast<Recorder*>(self);
  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  if (call.callbackSite == CUPTI_API_EXIT && std::exchange(finalize_on_exit, false)) {
    cupti().finalize();
    return;
  }
  if (!recorder.attached_ || id >= callback_ids || !recorder.functions_[id].name) return;
  try {
    if (call.callbackSite == CUPTI_API_EXIT) recorder.tell_of_copies(recorder.functions_[id], call);
    if (!recorder.recording_) return;
    if (call.callbackSite == CUPTI_API_ENTER) {
      recorder.on_enter(recorder.functions_[id], call);
    } else {
      recorder.on_exit(recorder.functions_[id], call);
    }
  } catch (const std::exception& error) {  // It cannot be thrown through the driver.
    Event problem;
    problem.kind = Kind::problem;
    problem.text = std::string{"a CUDA call could not be recorded: "} + error.what();
    recorder.add(std::move(problem), false);
  }
}

Call Recorder::read(const Function& function, const CUpti_CallbackData& data,
                    std::uint32_t result) const {
  Call call;
  call.event.result = result;
  if (function.reader) function.reader(data.functionParams, call);
  return call;
}

void Recorder::tell_of_copies(const Function& function, const CUpti_CallbackData& data) const {
  if (!copy_sink_ || !function.is_async_copy || thread_scope().muted) return;
  const auto* result = static_cast<const CUresult*>(data.functionReturnValue);
  if (result != nullptr && *result != CUDA_SUCCESS) return;
  const Call call = read(function, data, 0);
  for (const Event& copy : call.more) copy_sink_(copy.source, copy.bytes);
  copy_sink_(call.event.source, std::max(call.event.bytes, call.source_span));
}

void Recorder::on_enter(const Function& function, const CUpti_CallbackData& data) {
  const std::string_view name = function.name;
  if (name == "cuThreadExchangeStreamCaptureMode") {
    requested_capture_mode = read(function, data, 0).event.value;  // The call overwrites it.
  } else if (name.starts_with("cuGraphLaunch")) {
    // Recorded beforehand, because a replay over freed host memory crashes inside the call.
    Call call = read(function, data, 0);
    record(call, function, data);
  } else if (name == "cuMemFreeHost" || name == "cuMemHostUnregister") {
    const std::uint64_t address = read(function, data, 0).event.address;
    const std::lock_guard lock{mutex_};
    const Allocation* pinned = memory_.find(address);
    if (pinned) host_buffers_.forget(pinned->address, pinned->bytes);
  } else if (name.find("Synchronize") != name.npos || name.find("Query") != name.npos) {
    const std::lock_guard lock{mutex_};
    report_host_writes();
  } else if (name.starts_with("cuStreamBeginCapture")) {
    settle_host_writes();
  } else if (name.starts_with("cuCtxDestroy") || name.starts_with("cuDevicePrimaryCtxReset")) {
    const std::lock_guard lock{mutex_};
    host_buffers_ = {};  // A context takes its pinned memory with it.
  }
}

void Recorder::on_exit(const Function& function, const CUpti_CallbackData& data) {
  const auto* result = static_cast<const CUresult*>(data.functionReturnValue);
  Call call = read(function, data, result ? *result : 0);
  Event& event = call.event;
  if (event.kind == Kind::other && !event.hit_capture()) {
    if (std::string_view{function.name}.ends_with("Unload")) {
      const std::lock_guard lock{mutex_};
      kernels_.clear();  // Their handles may be used again.
    }
    return;
  }
  if (event.kind == Kind::graph_launch) return;
  // A thread that polls would flood the trace with the same answer.
  static thread_local std::uint64_t last_unready = 0;
  const std::uint64_t unready =
      event.result == CUDA_ERROR_NOT_READY ? (event.handle ^ event.stream) + 1 : 0;
  if (std::exchange(last_unready, unready) == unready && unready != 0) return;
  if (event.kind == Kind::capture_mode) event.value = requested_capture_mode;
  record(call, function, data);
}

void Recorder::record(Call& call, const Function& function, const CUpti_CallbackData& data) {
  const trace::StackPtr stack = needs_stack(call.event) ? stacks_.sample() : trace::empty_stack();
  const std::lock_guard lock{mutex_};
  if (!recording_) return;
  const auto emit = [&](Event& event) {
    stamp(event);
    event.text = function.name;
    event.stack = stack;
    event.device = device_of(data.context);
    if (call.names_stream) event.stream = stream_id(event.stream, function.per_thread_stream);
    if (event.kind == Kind::kernel) read_arguments(call, data);
    if (event.kind == Kind::copy) describe_copy(event, data.context);
    if (event.kind == Kind::memset) find_memory(event.address, data.context);
    if (event.kind == Kind::graph_launch) report_host_writes();
    if (event.kind == Kind::peer_access && event.result == 0) {
      event.value = device_of(reinterpret_cast<CUcontext>(event.handle));
    }
    track(event);
    sink_(event);
  };
  for (Event& event : call.more) emit(event);
  emit(call.event);
}

void Recorder::read_arguments(Call& call, const CUpti_CallbackData& data) {
  Event& event = call.event;
  // A launch that failed for any other reason may have been given wild pointers.
  if (event.result != 0 && !event.hit_capture()) {
    static const auto* const unknown = new trace::KernelPtr{trace::make_kernel({}, 0, {})};
    event.kernel = *unknown;
    return;
  }
  const char* name = data.symbolName ? data.symbolName : "";
  trace::KernelPtr& kernel = kernels_[call.kernel];
  if (!kernel || kernel->name != name) {
    kernel = trace::make_kernel(name, reinterpret_cast<std::uintptr_t>(call.kernel),
                                driver_.parameters(data.context, call.kernel));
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

  for (std::size_t at = 0; late_ && at + 8 <= event.arguments.size(); at += 8) {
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
    return found ? found->memory : Memory::pageable;
  };
  copy.memory = kind_at(copy.address);
  copy.source_memory = kind_at(copy.source);
  if (copy.source_memory != Memory::pinned) return;
  report_host_writes(false, copy.source);
  const Allocation& source = *memory_.find(copy.source);
  host_buffers_.watch(copy.source,
                      std::min(copy.bytes, source.address + source.bytes - copy.source),
                      open_captures_ > 0);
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

void Recorder::track(const Event& event) {
  if (event.kind == Kind::capture_end) open_captures_ = std::max(0, open_captures_ - 1);
  if (event.result != 0) return;
  if (event.kind == Kind::capture_begin) ++open_captures_;
  if (event.kind == Kind::allocate) {
    memory_.insert({event.address, event.bytes, event.memory, event.device});
  } else if (event.kind == Kind::free) {
    memory_.erase(event.address, event.bytes,
                  [&](const Allocation& gone) { host_buffers_.forget(gone.address, gone.bytes); });
  }
}

void Recorder::report_host_writes(bool all, std::uint64_t also) {
  for (const Event& write : host_buffers_.changes(all, also)) sink_(write);
}

int Recorder::device_of(CUcontext context) {
  if (!context) return -1;
  const auto [entry, is_new] = devices_.try_emplace(context);
  if (is_new) entry->second = driver_.device(context);
  return entry->second;
}

void Recorder::add(Event event, bool with_stack) {
  stamp(event);
  if (with_stack) event.stack = stacks_.sample();
  const std::lock_guard lock{mutex_};
  sink_(event);
}

void Recorder::settle_host_writes() {
  const std::lock_guard lock{mutex_};
  report_host_writes(true);
}

void Recorder::add_memory(const Allocation& found) {
  const std::lock_guard lock{mutex_};
  remember_memory(found);
}

void Recorder::add_copy_source(std::uint64_t address, std::uint64_t bytes) {
  const std::lock_guard lock{mutex_};
  host_buffers_.watch(address, bytes, false);
}

void Recorder::repeat_memory() {
  const std::lock_guard lock{mutex_};
  for (const Allocation& known : memory_.values()) sink_(memory_found(known));
}

}  // namespace stepgraph::record

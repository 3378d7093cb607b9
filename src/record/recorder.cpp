#include "record/recorder.hpp"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "trace/thread_id.hpp"

namespace stepgraph::record {
namespace {

using trace::Event;
using trace::Kind;

// A newer CUPTI than the one in the headers has more functions.
constexpr CUpti_CallbackId callback_ids = 2048;

thread_local bool finalize_on_exit = false;
thread_local std::uint64_t requested_capture_mode = 0;

std::uint32_t thread_id() {
  static thread_local const auto id = trace::thread_id();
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
    case Kind::pages_create:
    case Kind::node_select:
    case Kind::module_unload:
    case Kind::graph_create:
    case Kind::graph_derive:
    case Kind::graph_patch:
    case Kind::graph_destroy: return event.result != 0;
    default: return true;
  }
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

Attachment Recorder::attach(Observer* observer) {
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
                        text.starts_with("cuMemcpy") && text.find("Async") != text.npos,
                        text.starts_with("cuGraph") &&
                            (text.find("NodeSet") != text.npos || text == "cuGraphDestroyNode")};
    }
  }
  {
    const std::lock_guard lock{mutex_};
    observer_ = observer;
  }
  attached_ = true;
  set_recording(true);
  return {Availability::attached, {}};
}

// A callback that records may wait for the driver's answer, so none starts to while CUPTI's table
// changes.
void Recorder::set_recording(bool recording) {
  if (!recording) {
    recording_ = false;
    forget();
  }
  for (CUpti_CallbackId id = 1; id < callback_ids; ++id) {
    const Function& function = functions_[id];
    if (!function.name) continue;
    const bool detaches = function.name == std::string_view{"cuDriverGetVersion"};
    cupti().enable_callback(recording || function.is_async_copy || detaches ? 1 : 0, subscriber_,
                            CUPTI_CB_DOMAIN_DRIVER_API, id);
  }
  recording_ = recording;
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
  if (ends_ == most_ends) {
    cupti().unsubscribe(subscriber_);
    return;
  }
  ++ends_;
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
  if (observer_) observer_->before(name);
  if (function.edits_node) {
    select_node(function, data);
  } else if (name == "cuThreadExchangeStreamCaptureMode") {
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
  } else if (name.starts_with("cuDevicePrimaryCtxRelease")) {
    const std::lock_guard lock{mutex_};
    host_buffers_.distrust();  // This may be the last release.
  }
}

void Recorder::on_exit(const Function& function, const CUpti_CallbackData& data) {
  const auto* result = static_cast<const CUresult*>(data.functionReturnValue);
  Call call = read(function, data, result ? *result : 0);
  Event& event = call.event;
  if (event.kind == Kind::module_unload) {
    const std::lock_guard lock{mutex_};
    kernels_.clear();  // Their handles may be used again.
  }
  if (event.kind == Kind::graph_launch) {
    if (event.result == 0) return;
    event.kind = Kind::graph_refusal;
  }
  if (!function.reader && event.result == 0 && issues_work(function.name))
    event.kind = Kind::unread;
  const bool is_failed_timer =
      function.reader && event.result != 0 && event.result != CUDA_ERROR_NOT_READY;
  if (event.kind == Kind::other && !event.hit_capture() && !is_failed_timer) return;
  // The library reads its own graphs whole.
  const bool is_about_node = event.kind == Kind::node_add || event.kind == Kind::node_change;
  if (is_about_node && !observer_) return;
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
    describe_work(event, call, data);
    if (event.kind == Kind::graph_launch) report_host_writes();
    if (event.kind == Kind::peer_access && event.result == 0) {
      event.value = device_of(reinterpret_cast<CUcontext>(event.handle));
    }
    track(event);
    sink_(event);
  };
  for (Event& event : call.more) emit(event);
  emit(call.event);
  for (const std::uint64_t handle : call.recorded) {
    Event record;
    record.kind = Kind::event_record;
    record.result = call.event.result;
    record.stream = call.event.stream;
    record.handle = handle;
    emit(record);
  }
}

void Recorder::select_node(const Function& function, const CUpti_CallbackData& data) {
  if (!observer_) return;
  Call selected;
  selected.event.kind = Kind::node_select;
  selected.event.node = read(function, data, CUDA_ERROR_NOT_READY).event.node;
  if (selected.event.node != 0) record(selected, function, data);
}

void Recorder::track(const Event& event) {
  if (event.kind == Kind::capture_end) open_captures_ = std::max(0, open_captures_ - 1);
  if (event.result != 0) return;
  if (event.kind == Kind::capture_begin) ++open_captures_;
  if (event.kind == Kind::allocate) {
    memory_.insert({event.address, event.bytes, event.memory, event.device,
                    event.text != "cuMemHostRegister_v2" && !event.has(trace::flag::mapped)});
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

}  // namespace stepgraph::record

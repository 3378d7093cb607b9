#include "record/watch.hpp"

#include <nvtx3/nvToolsExt.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "cuda/at_exit.hpp"
#include "record/recorder.hpp"
#include "trace/symbolizer.hpp"

namespace stepgraph::record {
namespace {

using trace::Event;
using trace::Kind;
using Events = std::vector<Event>;

/// Set while a thread records something that is meant for one Watch alone.
thread_local const Events* addressee = nullptr;
thread_local std::uint32_t visits = 0;

struct Watcher {
  std::mutex attachment_mutex;
  std::atomic<int> watches = 0;
  int taps = 0;

  std::mutex taps_mutex;
  std::vector<const CopyTap::Listener*> copy_listeners;

  std::mutex events_mutex;  // Taken inside the recorder's lock.
  std::vector<std::shared_ptr<Events>> listeners;

  std::mutex symbolizer_mutex;
  trace::Symbolizer symbolizer;

  Recorder recorder{[this](const Event& event) {
                      const std::lock_guard lock{events_mutex};
                      for (const auto& events : listeners) {
                        if (!addressee || addressee == events.get()) events->push_back(event);
                      }
                    },
                    [this](std::uint64_t source, std::uint64_t span) {
                      const std::lock_guard lock{taps_mutex};
                      for (const auto* listener : copy_listeners) (*listener)(source, span);
                    }};

  /// These two need the attachment's mutex.
  Attachment attach() {
    // Such a tool may use CUPTI without subscribing, and ending CUPTI would end that tool's too.
    if (const char* tool = std::getenv("CUDA_INJECTION64_PATH"); tool && *tool) {
      return {Availability::held_by_another_tool,
              std::string{"CUPTI is held by another tool: "} + tool};
    }
    return watches + taps > 0 ? Attachment{Availability::attached, {}} : recorder.attach(nullptr);
  }
  void follow_users() {
    watches + taps > 0 ? recorder.set_recording(watches > 0) : recorder.detach();
  }
};

Watcher& watcher() {
  static auto* const instance = new Watcher;  // CUPTI may call it while the process exits.
  return *instance;
}

void add_for(const Events* events, Event event) {
  if (!events) return;
  const bool with_stack = event.kind == Kind::step_begin;
  addressee = events;
  const cuda::AtExit reset{[] { addressee = nullptr; }};
  watcher().recorder.add(std::move(event), with_stack);
}

void mark_part() noexcept {
  try {
    if (watcher().watches > 0) watcher().recorder.add({}, false);
  } catch (...) {  // NOLINT(bugprone-empty-catch): a helper's calls then count toward another part.
  }
}

}  // namespace

Watch::Watch() {
  Watcher& shared = watcher();
  auto events = std::make_shared<Events>();
  const std::lock_guard lock{shared.attachment_mutex};
  attachment_ = shared.attach();
  if (!attached()) return;
  if (++shared.watches == 1 && shared.taps > 0) shared.follow_users();
  events_ = std::move(events);
  {
    const std::lock_guard events_lock{shared.events_mutex};
    shared.listeners.push_back(events_);
  }
  if (shared.watches > 1) shared.recorder.repeat_memory();
}

Watch::~Watch() {
  if (!events_) return;
  Watcher& shared = watcher();
  const std::lock_guard lock{shared.attachment_mutex};
  {
    const std::lock_guard events_lock{shared.events_mutex};
    std::erase(shared.listeners, events_);
  }
  if (--shared.watches == 0) shared.follow_users();
}

CopyTap::CopyTap(Listener listener) : listener_{std::move(listener)} {
  Watcher& shared = watcher();
  const std::lock_guard lock{shared.attachment_mutex};
  attached_ = shared.attach().availability == Availability::attached;
  if (!attached_) return;
  if (++shared.taps == 1 && shared.watches == 0) shared.follow_users();
  const std::lock_guard taps_lock{shared.taps_mutex};
  shared.copy_listeners.push_back(&listener_);
}

CopyTap::~CopyTap() {
  if (!attached_) return;
  Watcher& shared = watcher();
  const std::lock_guard lock{shared.attachment_mutex};
  {
    const std::lock_guard taps_lock{shared.taps_mutex};
    std::erase(shared.copy_listeners, &listener_);
  }
  if (--shared.taps + shared.watches == 0) shared.follow_users();
}

void Watch::begin_step(std::string name, CUstream_st* stream) {
  Event event;
  event.kind = Kind::step_begin;
  event.text = std::move(name);
  if (events_) watcher().recorder.settle_host_writes();
  event.stream = stream_id(reinterpret_cast<std::uintptr_t>(stream), false);
  add_for(events_.get(), std::move(event));
}

void Watch::end_step() {
  Event event;
  event.kind = Kind::step_end;
  add_for(events_.get(), std::move(event));
}

void Watch::add_memory(const void* address, std::uint64_t bytes, trace::Memory memory, int device) {
  if (!events_) return;
  watcher().recorder.add_memory({reinterpret_cast<std::uintptr_t>(address), bytes, memory, device});
}

void Watch::add_temporary(const void* address, std::uint64_t bytes) {
  Event event;
  event.kind = Kind::block_allocate;
  event.address = reinterpret_cast<std::uintptr_t>(address);
  event.bytes = bytes;
  add_for(events_.get(), std::move(event));
}

void Watch::add_copy_source(std::uint64_t address, std::uint64_t bytes) {
  if (events_) watcher().recorder.add_copy_source(address, bytes);
}

std::vector<Event> Watch::take(bool (*needs_names)(const Event&)) {
  Events taken;
  if (!events_) return taken;
  Watcher& shared = watcher();
  {
    const std::lock_guard lock{shared.events_mutex};
    taken.swap(*events_);
  }
  const std::lock_guard lock{shared.symbolizer_mutex};
  for (Event& event : taken) {
    if (needs_names == nullptr || needs_names(event)) shared.symbolizer.resolve(event);
  }
  return taken;
}

Mute::Mute() noexcept : before_{std::exchange(thread_scope().muted, true)} {}
Mute::~Mute() { thread_scope().muted = before_; }

Allow::Allow(rules::Rule rule) : before_{thread_scope().allowed} {
  nvtxRangePushA(std::string{allow_range_prefix}.append(rules::id(rule)).c_str());
  thread_scope().allowed |= rules::bit(rule);
}

Allow::~Allow() {
  thread_scope().allowed = before_;
  nvtxRangePop();
}

InBody::InBody() noexcept
    : was_in_body_{std::exchange(thread_scope().in_body, true)},
      was_muted_{std::exchange(thread_scope().muted, false)},
      part_before_{std::exchange(thread_scope().part, 0)},
      visit_before_{std::exchange(thread_scope().visit, 0)} {}

void InBody::enter_part(std::uint32_t part) noexcept {
  thread_scope().part = part;
  thread_scope().visit = ++visits;
  mark_part();
}

InBody::~InBody() {
  thread_scope().in_body = was_in_body_;
  thread_scope().muted = was_muted_;
  thread_scope().part = part_before_;
  thread_scope().visit = visit_before_;
}

Part::Part(std::uint32_t part) noexcept
    : part_before_{std::exchange(thread_scope().part, part)},
      visit_before_{std::exchange(thread_scope().visit, ++visits)} {
  mark_part();
}

Part::~Part() {
  thread_scope().part = part_before_;
  thread_scope().visit = visit_before_;
  mark_part();
}

}  // namespace stepgraph::record

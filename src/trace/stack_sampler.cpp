#include "trace/stack_sampler.hpp"

#include <unistd.h>
#include <unwind.h>

#include <algorithm>

#include "trace/hash.hpp"
#include "trace/thread_id.hpp"

namespace stepgraph::trace {
namespace {

constexpr std::size_t deepest = 128;

// The slots lie in other functions' frames, which a sanitizer would object to.
__attribute__((no_sanitize("address"))) bool slots_hold(
    const std::vector<std::uintptr_t>& slots, const std::vector<std::uintptr_t>& addresses) {
  // Innermost first: each match shows that the next slot is part of a live frame.
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (*reinterpret_cast<const std::uintptr_t*>(slots[i]) != addresses[i]) return false;
  }
  return true;
}

}  // namespace

StackSampler::StackSampler() {
  if (python_.interpreter()) interpreter_ = module_at(python_.interpreter());
}

const StackSampler::Unwound& StackSampler::native_stack(std::uintptr_t depth, bool stop_at_python) {
  std::vector<Unwound>& candidates = unwound_[depth];
  for (const Unwound& candidate : candidates) {
    if (slots_hold(candidate.slots, candidate.addresses)) return candidate;
  }
  struct Walk {
    std::uintptr_t depth;
    const Module* stop;
    Unwound found;
  } walk{depth, stop_at_python ? &interpreter_ : nullptr, {}};
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* data) {
        auto& [start, stop, found] = *static_cast<Walk*>(data);
        const std::uintptr_t address = _Unwind_GetIP(context);
        // On x86-64 the return address lies just below the stack pointer that the caller had.
        const std::uintptr_t slot = _Unwind_GetCFA(context) - sizeof(void*);
        if (slot < start) return _URC_NO_REASON;  // The sampler's own frames.
        if (address == 0) return _URC_END_OF_STACK;
        found.slots.push_back(slot);
        found.addresses.push_back(address);
        if ((stop && stop->contains(address)) || found.slots.size() == deepest) {
          return _URC_END_OF_STACK;
        }
        found.hash = hash_mix(found.hash, address);
        return _URC_NO_REASON;
      },
      &walk);
  // Elsewhere return addresses are kept in other places, and every stack is unwound.
  const bool cacheable =
      !walk.found.slots.empty() && slots_hold(walk.found.slots, walk.found.addresses);
  return (cacheable ? candidates.emplace_back() : uncached_) = std::move(walk.found);
}

void StackSampler::add_python_frames(std::uintptr_t thread) {
  static thread_local const bool is_main_thread =
      thread_id() == static_cast<std::uint32_t>(getpid());
  if (thread != 0) python_.read_own(thread, places_);
  if (!places_.empty() &&
      (is_main_thread || python_frame(places_.back())->file.ends_with("threading.py"))) {
    lender_ = thread;
    lent_is_current_ = false;
  } else if (lender_ != 0 && !is_main_thread) {
    if (!lent_is_current_) {
      lent_ = python_.read_other(lender_);
      for (const PythonPlace& place : lent_) python_frame(place);
      lent_is_current_ = !lent_.empty();
    }
    places_.insert(places_.end(), lent_.begin(), lent_.end());
  }
}

const FramePtr& StackSampler::python_frame(const PythonPlace& place) {
  FramePtr& frame = python_frames_[place];
  if (!frame) frame = std::make_shared<StackFrame>(python_.describe(place));
  return frame;
}

FramePtr StackSampler::native_frame(std::uintptr_t address) {
  FramePtr& known = native_frames_[address];
  if (known) return known;
  const auto holds = [&](const Module& module) { return module.contains(address); };
  if (std::ranges::none_of(modules_, holds)) modules_ = loaded_modules();
  StackFrame frame;
  frame.offset = address;
  if (const auto module = std::ranges::find_if(modules_, holds); module != modules_.end()) {
    frame.module = module->path;
    frame.offset -= module->bias;
  }
  return known = std::make_shared<StackFrame>(std::move(frame));
}

__attribute__((noinline)) StackPtr StackSampler::sample() {
  const std::lock_guard lock{mutex_};
  places_.clear();
  if (python_.interpreter()) add_python_frames(python_.this_thread());
  const auto depth = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  const Unwound& native = native_stack(depth, !places_.empty());

  std::uint64_t hash = native.hash;
  for (const PythonPlace& place : places_) {
    hash = hash_mix(hash_mix(hash_mix(hash, place.code), place.identity), place.byte_offset);
  }
  StackPtr& stack = stacks_[hash];
  if (stack) return stack;
  std::vector<FramePtr> frames;
  for (const std::uintptr_t address : native.addresses) {
    if (places_.empty() || !interpreter_.contains(address)) frames.push_back(native_frame(address));
  }
  // The tool's frames end with CUPTI's, which the driver calls.
  const auto tool = std::find_if(frames.rbegin(), frames.rend(), [](const FramePtr& frame) {
    return base_name(frame->module).starts_with("libcupti.");
  });
  frames.erase(frames.begin(), tool.base());
  for (const PythonPlace& place : places_) frames.push_back(python_frame(place));
  return stack = std::make_shared<Stack>(std::move(frames));
}

}  // namespace stepgraph::trace

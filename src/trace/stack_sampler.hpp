// Takes the calling thread's stack, cheaply enough to do so at every launch.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "trace/modules.hpp"
#include "trace/python_frames.hpp"
#include "trace/stack.hpp"

namespace stepgraph::trace {

/// Thread-safe. Equal stacks come back as one shared object.
class StackSampler {
 public:
  StackSampler();

  /// Native frames as module and offset, then Python frames. A native worker of a Python program,
  /// such as autograd's thread, is given the frames of the Python thread that waits for it.
  StackPtr sample();

 private:
  /// A native stack that was unwound before. While each slot of the thread's stack still holds its
  /// return address, the stack is the same, and comparing is far cheaper than unwinding.
  struct Unwound {
    std::vector<std::uintptr_t> slots;
    std::vector<std::uintptr_t> addresses;
    std::uint64_t hash = 0;
  };

  const Unwound& native_stack(std::uintptr_t depth, bool stop_at_python);
  void add_python_frames(std::uintptr_t thread);
  FramePtr native_frame(std::uintptr_t address);
  const FramePtr& python_frame(const PythonPlace& place);

  std::mutex mutex_;
  PythonFrames python_;
  Module interpreter_;
  std::vector<Module> modules_;
  std::unordered_map<std::uintptr_t, std::vector<Unwound>> unwound_;  // By stack pointer.
  Unwound uncached_;
  std::unordered_map<std::uintptr_t, FramePtr> native_frames_;
  std::map<PythonPlace, FramePtr> python_frames_;
  std::unordered_map<std::uint64_t, StackPtr> stacks_;

  std::vector<PythonPlace> places_;
  std::uintptr_t lender_ = 0;  // The Python thread that was sampled last.
  std::vector<PythonPlace> lent_;
  bool lent_is_current_ = false;
};

}  // namespace stepgraph::trace

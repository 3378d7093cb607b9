// Reads CPython's frames without its lock.
//
// Frameworks release the interpreter lock around CUDA calls, and taking it back inside one can
// deadlock with a thread that holds it and waits for the framework's allocator. A thread's frames
// do not change while it is in a native call, so they are read in place, by known offsets.
#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "trace/stack.hpp"

namespace stepgraph::trace {

/// A position in Python code.
struct PythonPlace {
  std::uintptr_t code = 0;
  std::uintptr_t identity = 0;  ///< Tells apart code objects that have had the same address.
  int byte_offset = 0;

  auto operator<=>(const PythonPlace&) const = default;
};

class PythonFrames {
 public:
  /// Finds the interpreter, if this process has one of versions 3.10 to 3.15 with a global lock.
  PythonFrames();

  /// An address in the interpreter's module, or null without a supported interpreter.
  const void* interpreter() const;
  /// The version of an interpreter that is there and cannot be read. Otherwise empty.
  const std::string& unknown_version() const { return unknown_version_; }
  /// The calling thread's PyThreadState, or 0.
  std::uintptr_t this_thread() const;
  /// Appends the calling thread's places, innermost first.
  void read_own(std::uintptr_t thread, std::vector<PythonPlace>& places) const;
  /// The same for another thread, which may be running or gone: then the result is empty.
  std::vector<PythonPlace> read_other(std::uintptr_t thread) const;
  /// Valid while the place is on some thread's stack.
  StackFrame describe(const PythonPlace& place) const;

  struct Layout;

 private:
  const Layout* layout_ = nullptr;
  std::string unknown_version_;
  void* (*thread_state_)() = nullptr;
  int (*line_at_)(void*, int) = nullptr;
  int (*is_initialized_)() = nullptr;
};

}  // namespace stepgraph::trace

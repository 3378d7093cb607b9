// Questions to the CUDA driver on behalf of a CUPTI callback.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "record/calls.hpp"

namespace stepgraph::record {

template <class Function>
bool find_symbol(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  return function != nullptr;
}

/// 0 without a driver. Not for use inside a callback.
int driver_major_version();
/// Makes a driver call, cuDriverGetVersion, that has no effect but its callback.
void touch_driver();

/// Whether the driver has the functions that DriverQueries needs, which came with CUDA 12.4.
bool driver_can_answer();

struct Driver;

struct Allocation {
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
  trace::Memory memory = trace::Memory::device;
  int device = -1;
  bool is_cudas = false;  ///< Seen to be allocated by CUDA, and not merely registered with it.
};

/// CUDA must not be called inside a callback, so each question is put to a thread of this object's
/// own, while the caller waits. One caller at a time.
class DriverQueries {
 public:
  DriverQueries() = default;
  ~DriverQueries();
  DriverQueries(const DriverQueries&) = delete;
  DriverQueries& operator=(const DriverQueries&) = delete;

  /// `kernel` is a CUfunction or a CUkernel.
  std::vector<trace::Parameter> parameters(CUcontext context, void* kernel);
  std::string name(CUcontext context, void* kernel);
  /// The CUmodule or CUlibrary that holds it, or 0.
  std::uint64_t module(CUcontext context, void* kernel);
  /// Reads the work of `call.event.node`, if that is of a kind that a trace can hold.
  void read_node(CUcontext context, Call& call);
  int device(CUcontext context);
  /// Nothing for memory that CUDA does not know.
  std::optional<Allocation> allocation(CUcontext context, std::uint64_t address);

  /// Whether the calling thread is one that answers, whose own calls must not be recorded.
  static bool is_answering();

 private:
  using Question = std::function<void(const Driver&)>;

  void ask(CUcontext context, const Question& question);
  void answer(const Driver& api);

  std::mutex mutex_;
  std::condition_variable changed_;
  const Question* question_ = nullptr;
  CUcontext context_ = nullptr;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace stepgraph::record

// One entry of a trace. Events are self-contained values: a trace is a sequence of them.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "trace/kernel.hpp"
#include "trace/stack.hpp"

namespace stepgraph::trace {

/// What happened, and which members of Event say more. The values are part of the trace format.
enum class Kind : std::uint8_t {
  other = 0,    ///< A call of no kind below that failed with a capture error.
  process = 1,  ///< First of each process. text: its command; value: its rank.
  problem = 2,  ///< The process could not be recorded. text: why.
  exit = 3,     ///< The program failed. text: how.

  range_begin = 4,  ///< An NVTX range. text: its name; handle: pairs it with its end.
  range_end = 5,    ///< handle.
  step_begin = 6,   ///< text: the step's name; stream: its stream, if that is known.
  step_end = 7,

  // Operations: the work that a graph would hold. Each has a stream.
  kernel = 8,          ///< kernel, grid, block, bytes (dynamic shared memory), arguments.
  copy = 9,            ///< address (destination), memory, source, source_memory, bytes.
  memset = 10,         ///< address, bytes, value.
  host_function = 11,  ///< handle: the function; value: its argument.
  stream_memory = 12,  ///< A stream's wait for, or write to, address. value, bytes.
  graph_launch = 13,   ///< handle: the executable graph.

  stream_create = 14,  ///< stream.
  event_create = 15,   ///< handle.
  event_record = 16,   ///< handle, stream.
  event_wait = 17,     ///< handle, stream.
  synchronize = 18,    ///< The host waits for a stream, an event (handle), or else the device.
  query = 19,          ///< The host polls a stream or an event (handle).

  allocate = 20,        ///< address, bytes, memory. With a stream, it is stream-ordered.
  free = 21,            ///< address; bytes only when unmapping.
  memory_found = 22,    ///< Memory whose allocation was not seen. address, bytes, memory.
  block_allocate = 23,  ///< A pool above the driver hands out address, bytes.
  block_free = 24,      ///< That pool takes address back.
  peer_access = 25,     ///< `device` may now use the memory of device `value`.
  host_write = 26,      ///< The pinned range address, bytes has changed since it was last seen.

  capture_begin = 27,  ///< stream; value: a CaptureMode.
  capture_end = 28,    ///< stream; handle: the graph.
  capture_query = 29,  ///< The caller asked whether stream is being captured.
  capture_mode = 30,   ///< The thread's capture mode becomes value.
  graph_derive = 31,   ///< handle is instantiated, cloned or updated from the graph `source`.
  graph_patch = 32,    ///< A node of the executable graph `handle` is given new parameters.
  graph_destroy = 33,  ///< handle.
};
constexpr Kind last_kind = Kind::graph_destroy;

enum class Memory : std::uint8_t { pageable = 0, device = 1, pinned = 2, managed = 3 };

/// As CUstreamCaptureMode.
enum class CaptureMode : std::uint8_t { global = 0, thread_local_only = 1, relaxed = 2 };

/// Bits of Event::flags.
namespace flag {
constexpr std::uint32_t blocking = 1;  ///< A copy or memset that has no stream argument.
constexpr std::uint32_t mapped = 2;    ///< An allocate or free that is cuMemMap or cuMemUnmap.
constexpr std::uint32_t external = 4;  ///< An event record or wait that asks for a graph node.
constexpr std::uint32_t muted = 8;     ///< stepgraph's own call: it has effects, but no findings.
}  // namespace flag

/// Event::stream is a CUstream, one of these, or `per_thread_stream | thread`.
constexpr std::uint64_t no_stream = 0;
constexpr std::uint64_t legacy_stream = 1;
constexpr std::uint64_t per_thread_stream = std::uint64_t{1} << 63;

struct Event {
  Kind kind = Kind::other;
  std::uint32_t process = 0;
  std::uint32_t thread = 0;
  std::int32_t device = -1;  ///< The current device, or the one that owns the memory. -1: unknown.
  std::uint32_t result = 0;  ///< The call's CUresult.
  std::uint32_t flags = 0;
  std::uint32_t allowed = 0;  ///< Rules that the caller has waived, as rules::bit() numbers them.
  /// In process only, and not saved. A part of a step that may run any number of times, such as a
  /// branch's arm, or 0; and a number that is new each time that the part is entered.
  std::uint32_t part = 0;
  std::uint32_t visit = 0;
  bool in_body = false;  ///< In process only: its thread was running the body of some Step.
  std::uint64_t stream = no_stream;
  std::uint64_t handle = 0;
  std::uint64_t address = 0;
  std::uint64_t source = 0;
  std::uint64_t bytes = 0;
  std::uint64_t value = 0;
  Memory memory = Memory::device;
  Memory source_memory = Memory::device;
  std::array<std::uint32_t, 3> grid{};  ///< For a pitched copy or memset: its extent.
  std::array<std::uint32_t, 3> block{};
  std::string text;                     ///< For a CUDA call: the driver function's name.
  std::vector<std::uint8_t> arguments;  ///< Laid out as kernel->parameters says.
  KernelPtr kernel;                     ///< Not null for Kind::kernel.
  StackPtr stack = empty_stack();       ///< Never null.

  bool has(std::uint32_t flag) const { return (flags & flag) != 0; }
  bool is_operation() const { return kind >= Kind::kernel && kind <= Kind::graph_launch; }
  /// Whether CUDA refused the call because of a capture (CUDA_ERROR_STREAM_CAPTURE_*).
  bool hit_capture() const { return result >= 900 && result <= 908; }
};

/// An Event for which is_operation() holds. To describe a graph's node, fill `kind` and the
/// members that Kind lists for it; the rest may keep their defaults.
using Operation = Event;

}  // namespace stepgraph::trace

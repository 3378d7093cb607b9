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
  other = 0,    ///< A call of no kind below that failed. For a timer, handle and source: events.
  process = 1,  ///< First of each process. text: its command; value: its rank.
  problem = 2,  ///< The process could not be recorded. text: why.
  exit = 3,     ///< The program failed. text: how.

  range_begin = 4,  ///< An NVTX range. text: its name; handle: pairs it with its end.
  range_end = 5,    ///< handle.
  step_begin = 6,   ///< text: the step's name; stream: its stream, if that is known.
  step_end = 7,

  // Operations: the work that a graph would hold. Each has a stream.
  kernel = 8,   ///< kernel, grid, block, bytes (dynamic shared memory), arguments, value (cluster).
  copy = 9,     ///< address (destination), memory, source, source_memory, bytes. handle: a hash of
                ///< a source on the host, or 0.
  memset = 10,  ///< address, bytes, value.
  host_function = 11,  ///< handle: the function; value: its argument.
  stream_memory = 12,  ///< A stream's wait for, or write to, address. value, bytes.
  graph_launch = 13,   ///< handle: the executable graph.

  stream_create = 14,  ///< stream; value: a StreamType.
  event_create = 15,   ///< handle.
  event_record = 16,   ///< handle, stream.
  event_wait = 17,     ///< handle, stream.
  synchronize = 18,    ///< The host waits for a stream, an event (handle), or else the device.
  query = 19,          ///< The host polls a stream or an event (handle).

  allocate = 20,        ///< address, bytes, memory. With a stream, it is stream-ordered.
                        ///< handle: the pages that are mapped.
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
  graph_patch = 32,    ///< The executable graph `handle` is changed in an unknown way.
  graph_destroy = 33,  ///< handle.
  graph_create = 34,   ///< handle.
  graph_refusal = 35,  ///< The launch of `handle` that was just recorded has failed.

  // Each has a node, and the members of the kind in `work`. A child graph is a graph_launch, and so
  // is a conditional body, which is also `external` since it is filled later.
  node_add = 36,     ///< graph.
  node_select = 37,  ///< What the node of the next node_change holds, in the graph that has it.
  node_change =
      38,  ///< graph: an executable one, or 0. Without work, value: whether it still runs.

  module_unload = 39,  ///< handle: a module or library.
  pages_create = 40,   ///< handle: physical memory that is new.
  host_free = 41,      ///< The pageable memory at address, which a graph copies, is gone.
  context_event = 42,  ///< An event is recorded or awaited for a whole context.
  unread = 43,         ///< A call that issues work, and whose parameters are not understood.
  limit = 44,          ///< Something that could not be seen in this process. text: what.

  /// PyTorch's Optimizer.step. handle: the optimizer; text: `Class name=value...`, with the host
  /// numbers of its groups; value: a bit for each Python frame that is in a loop, outermost first.
  optimizer_begin = 45,
  optimizer_end = 46,       ///< handle.
  optimizer_settings = 47,  ///< handle and text as above, as they are before a graph's launch.
  function_enter = 48,      ///< text: the glob that the Python function's name matches.
  function_exit = 49,       ///< text.
  random_draw = 50,         ///< The thread's next kernels get the generator's offset `value`.
  /// Python code has asked whether a capture is open, and in one it would skip the lines from
  /// handle's upper half to its lower, in the frame at depth `value` from the outermost.
  guard = 51,
};
constexpr Kind last_kind = Kind::guard;

enum class StreamType : std::uint8_t { unknown = 0, blocking = 1, non_blocking = 2 };

enum class Memory : std::uint8_t { pageable = 0, device = 1, pinned = 2, managed = 3 };

/// As CUstreamCaptureMode.
enum class CaptureMode : std::uint8_t { global = 0, thread_local_only = 1, relaxed = 2 };

/// Bits of Event::flags.
namespace flag {
constexpr std::uint32_t blocking = 1;  ///< A copy or memset that has no stream argument.
constexpr std::uint32_t mapped = 2;    ///< An allocate or free that is cuMemMap or cuMemUnmap.
constexpr std::uint32_t external = 4;  ///< An event record or wait that asks for a graph node.
constexpr std::uint32_t muted = 8;     ///< stepgraph's own call: it has effects, but no findings.
/// A launch inside an operator at whose entry the unused stack was cleared, so that leftovers in
/// its structs come from that operator alone.
constexpr std::uint32_t tidy = 16;
constexpr std::uint32_t differentiated = 32;  ///< Autograd made a node since the last operation.
constexpr std::uint32_t followed = 64;  ///< A copy whose pageable memory will get a host_free.
constexpr std::uint32_t timed = 128;    ///< A host_write that came after the operation before it.
/// An optimizer that is not capturable, or a generator that a capture does not register by itself.
constexpr std::uint32_t unprepared = 256;
/// A step_begin that the checker makes, after work outside the training loop. It is never saved.
constexpr std::uint32_t opens_epoch = 512;
}  // namespace flag

/// Event::stream is a CUstream, one of these, or `per_thread_stream | thread`.
constexpr std::uint64_t no_stream = 0;
constexpr std::uint64_t legacy_stream = 1;
constexpr std::uint64_t per_thread_stream = std::uint64_t{1} << 63;

/// A grid's, block's or cluster's size as one number.
constexpr std::uint64_t pack_size(const std::array<std::uint32_t, 3>& size) {
  return size[0] | std::uint64_t{size[1] & 0xffff} << 32 | std::uint64_t{size[2]} << 48;
}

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
  std::uint64_t graph = 0;
  std::uint64_t node = 0;
  Kind work = Kind::other;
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

/// Whether the event begins the range in which NCCL waits for a communicator's graphs to go.
inline bool ends_communicator(const Event& event) {
  return event.kind == Kind::range_begin &&
         (event.text == "ncclCommDestroy" || event.text == "ncclCommFinalize" ||
          event.text == "ncclCommAbort");
}

/// An Event for which is_operation() holds. To describe a graph's node, fill `kind` and the
/// members that Kind lists for it; the rest may keep their defaults.
using Operation = Event;

}  // namespace stepgraph::trace

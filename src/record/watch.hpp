// Records this process's CUDA calls for a while, and then leaves no cost behind.
//
//   Watch watch;                       // Attaches CUPTI, unless another Watch already has.
//   watch.begin_step("train", stream);
//   body();                            // Eagerly, or between a capture's begin and end.
//   watch.end_step();
//   for (const auto& event : watch.take()) judge.add(event);   // See rules/trace_checker.hpp.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "rules/rule.hpp"
#include "trace/event.hpp"

struct CUstream_st;

namespace stepgraph::record {

enum class Availability : std::uint8_t { attached, held_by_another_tool, missing };

struct Attachment {
  Availability availability = Availability::missing;
  std::string detail;  ///< For the user, unless attached: who holds CUPTI, or where it was sought.
};

/// Each end of CUPTI leaks device memory, whatever the order of its calls. After so many, it is
/// left loaded, which slows graph launches and leaks nothing.
inline constexpr int most_ends = 1024;

/// Watches are counted process-wide: the first attaches CUPTI, and the last one's destructor ends
/// it completely. CUPTI that another tool holds is never touched. Other threads may use CUDA
/// throughout, but make and destroy a Watch outside any capture and any stream callback.
///
/// A Watch that is not attached records nothing, and its members do nothing. One thread at a time
/// may use a Watch. It receives the calls of all threads, but only its own step marks.
class Watch {
 public:
  Watch();
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  const Attachment& attachment() const { return attachment_; }
  bool attached() const { return attachment_.availability == Availability::attached; }

  /// Call these on the thread that runs the step. For a capture, put them outside its begin and
  /// end.
  void begin_step(std::string name, CUstream_st* stream);
  void end_step();

  /// Tells of memory that predates the Watch. This is optional: the driver is asked about any
  /// address that is not known.
  void add_memory(const void* address, std::uint64_t bytes, trace::Memory memory, int device);
  /// Tells of a temporary that was handed out inside the current step. Its address may then differ
  /// from step to step, while without this only the order of reads and writes can show that.
  void add_temporary(const void* address, std::uint64_t bytes);
  /// Tells of pinned memory that a step will copy, so that a write before that copy is seen.
  void add_copy_source(std::uint64_t address, std::uint64_t bytes);

  /// The events so far, with functions, files and lines. `needs_names` leaves those out of some
  /// native stacks, because a framework's symbols take a third of a second to read.
  std::vector<trace::Event> take(bool (*needs_names)(const trace::Event&) = nullptr);

 private:
  Attachment attachment_;
  std::shared_ptr<std::vector<trace::Event>> events_;
};

/// Holds CUPTI as a Watch does, but only to hear of asynchronous copies at the moment of their
/// call, from any thread that is not muted. Make and destroy it where a Watch may be.
class CopyTap {
 public:
  /// It is given the copy's source, and the bytes from there to the last one that is read. It must
  /// not call CUDA. Calls do not overlap.
  using Listener = std::function<void(std::uint64_t source, std::uint64_t span)>;

  explicit CopyTap(Listener listener);
  ~CopyTap();
  CopyTap(const CopyTap&) = delete;
  CopyTap& operator=(const CopyTap&) = delete;

 private:
  Listener listener_;
  bool attached_ = false;
};

/// While one exists, the calling thread's CUDA calls give no finding and are left out when steps
/// are compared. Their effects (allocations, event records and waits) are still followed.
class Mute {
 public:
  Mute() noexcept;
  ~Mute();
  Mute(const Mute&) = delete;
  Mute& operator=(const Mute&) = delete;

 private:
  bool before_;
};

/// While one exists, the calling thread's CUDA calls give no finding of `rule`. It also opens the
/// NVTX range `stepgraph:allow:RULE`, which stepgraph-check honours in the same way.
class Allow {
 public:
  explicit Allow(rules::Rule rule);
  ~Allow();
  Allow(const Allow&) = delete;
  Allow& operator=(const Allow&) = delete;

 private:
  std::uint32_t before_;
};

/// While one exists, the calling thread runs a Step's body, which a watch may have joined midway.
/// It lifts any Mute around it, and is in no part of a body around it.
class InBody {
 public:
  InBody() noexcept;
  ~InBody();
  InBody(const InBody&) = delete;
  InBody& operator=(const InBody&) = delete;

  /// As a Part that lasts until the body ends.
  static void enter_part(std::uint32_t part) noexcept;

 private:
  bool was_in_body_;
  bool was_muted_;
  std::uint32_t part_before_;
  std::uint32_t visit_before_;
};

/// While one exists, the calling thread's CUDA calls belong to one visit of `trace::Event::part`.
/// A Watch gets an event of no kind at each change, so that helper threads' calls can follow.
class Part {
 public:
  explicit Part(std::uint32_t part) noexcept;
  ~Part();
  Part(const Part&) = delete;
  Part& operator=(const Part&) = delete;

 private:
  std::uint32_t part_before_;
  std::uint32_t visit_before_;
};

}  // namespace stepgraph::record

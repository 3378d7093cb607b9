// Watching one iteration through CUPTI.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "memory/device.hpp"
#include "record/watch.hpp"

namespace stepgraph::detail {

using Warn = std::function<void(const std::string&)>;

/// Says, once in a process, why a watch could not attach.
void warn_if_unattached(const record::Watch& watch, const Warn& warn);

/// Attaches for one eager iteration or one capture, and ends CUPTI again when it goes.
class CallWatch {
 public:
  /// `earlier` iterations show which pinned buffers the body may write before it copies them.
  CallWatch(const std::string& step, Device& device, const Warn& warn,
            std::span<const trace::Event> earlier);

  /// What any thread does between these two is a Break's, and gives no finding.
  void begin_break();
  void end_break();
  /// Empty if CUPTI was not to be had.
  std::vector<trace::Event> finish();

 private:
  const Device& device_;
  record::Watch watch_;
  std::vector<trace::Event> events_;
};

/// Removes the captures that are not the step's: those of other threads, and of its Breaks.
void drop_other_captures(std::vector<trace::Event>& events);

/// The operations among a watched capture's `events`, by where they went.
struct CapturedWork {
  std::vector<trace::Event> captured;
  bool escaped = false;  ///< The capturing thread ran one for real.
  /// Another thread ran one for real that uses the memory of the captured ones, or of the pool.
  bool escaped_on_helper = false;
};
CapturedWork sort_captured_work(std::span<const trace::Event> events,
                                const std::function<bool(std::uint64_t)>& is_in_pool);

}  // namespace stepgraph::detail

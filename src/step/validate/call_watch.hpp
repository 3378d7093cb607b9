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

  /// Empty if CUPTI was not to be had.
  std::vector<trace::Event> finish();

 private:
  record::Watch watch_;
};

/// The operations among a watched capture's `events`, by where they went.
struct CapturedWork {
  std::vector<trace::Event> captured;
  bool escaped = false;  ///< The capturing thread ran one for real.
};
CapturedWork sort_captured_work(std::span<const trace::Event> events);

}  // namespace stepgraph::detail

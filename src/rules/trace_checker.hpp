// Trace in, findings out.
//
//   TraceChecker judge{{.skip_steps = 1, .same_body = true}};
//   for (const auto& event : events) judge.add(event);
//   const Report report = judge.finish();
//   std::string text = render_findings(report.findings);   // See rules/report/report.hpp.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "rules/report/report.hpp"
#include "trace/event.hpp"

namespace stepgraph::rules {

struct CheckOptions {
  /// A glob for the NVTX ranges that are steps. If this and `step_function` are empty: ranges named
  /// `step`, else captures, else an optimizer's steps, else the pattern of launches. step_begin and
  /// step_end always count.
  std::string step_range{};
  std::string step_function{};   ///< A glob for a function whose calls are steps.
  std::uint64_t skip_steps = 2;  ///< Eager steps whose first-use work is not judged.
  std::uint64_t max_steps = 0;   ///< Steps after which a process's events are ignored. 0: no limit.
  std::vector<int> ranks{};      ///< Empty: all.
  /// The eager steps and the captures are known to run the same code, as a stepgraph::Step's do.
  /// What the eager ones show then stays an error, a capture is compared with the step before it,
  /// and its graph is checked as if it were launched at once.
  bool same_body = false;
  /// Judges the eager work of a program that has graphs too, with each replay as one operation.
  bool whole_step = false;
};

/// Memory does not grow with the number of steps. Events of several processes may be interleaved.
/// Events may also come from several Watches in turn, with unrecorded stretches between them.
class TraceChecker {
 public:
  explicit TraceChecker(CheckOptions options);
  ~TraceChecker();
  TraceChecker(TraceChecker&&) noexcept;
  TraceChecker& operator=(TraceChecker&&) noexcept;

  void add(const trace::Event& event);
  /// Says that the events to come are from another trace, whose process numbers start afresh.
  void next_trace() { ++trace_; }
  /// Whether every process that has steps has had `max_steps` of them.
  bool has_enough() const;
  /// Call it once, after the last event.
  Report finish();

 private:
  class Process;

  CheckOptions options_;
  std::uint32_t trace_ = 0;
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::unique_ptr<Process>> processes_;
  Report report_;
};

}  // namespace stepgraph::rules

// Applies the rules to one process's events, once its steps are marked.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "rules/model/graphs.hpp"
#include "rules/model/step_history.hpp"
#include "rules/model/traced_step.hpp"
#include "rules/report/finding.hpp"

namespace stepgraph::rules {

struct StepCounts {
  std::uint64_t marked = 0;   ///< Steps between marks that made a CUDA call, whatever they held.
  std::uint64_t eager = 0;    ///< Those that neither captured nor replayed.
  std::uint64_t checked = 0;  ///< Eager steps that came after the skipped ones.
  std::uint64_t compared = 0;
  std::uint64_t captures = 0;
  std::uint64_t failed_captures = 0;
  std::uint64_t replays = 0;
  std::uint64_t oversized = 0;  ///< Steps of which only the start was kept.
  std::uint64_t on_legacy_stream = 0;
};

class ProcessChecker {
 public:
  struct Settings {
    std::uint64_t skip_steps = 2;
    std::uint64_t max_steps = 0;
    bool same_body = false;
  };

  explicit ProcessChecker(Settings settings) : settings_{settings} {}

  /// Values of a step_begin that was put in just before the step's first call.
  static constexpr std::uint64_t guessed_step = 1;
  static constexpr std::uint64_t function_step = 2;

  /// Steps lie between step_begin and step_end.
  void add(const trace::Event& event);
  /// Forgets the eager steps so far, because they have turned out not to be the program's step.
  void restart_steps();
  /// Judges steps that are still open, and returns everything found. Call it once.
  Findings finish();

  StepCounts counts() const;
  /// Whether the program captures its own step, so that its eager work is eager on purpose.
  bool captures() const;
  bool has_enough() const;

 private:
  struct OpenStep {
    TracedStep step;
    int depth = 1;
    bool is_eager = true;
  };
  struct Track {
    StepHistory series;
    std::uint64_t steps = 0;
  };

  void keep(const trace::Event& event);
  void begin(std::map<std::uint32_t, OpenStep>& open, const trace::Event& event);
  void end_step(std::uint32_t thread);
  void end_capture(const trace::Event& end);
  void judge_eager(TracedStep& step);
  void judge_capture(TracedStep& step, const trace::Event& end);
  void check(const TracedStep& step, Findings& findings) const;

  Settings settings_;
  CudaState cuda_state_;
  Graphs graphs_;
  StepCounts counts_;
  std::uint64_t last_call_ = 0;
  std::map<std::uint32_t, OpenStep> steps_;              // By thread.
  std::map<std::uint32_t, OpenStep> captures_;           // By thread.
  std::map<std::pair<std::string, int>, Track> tracks_;  // By name and device.
  Track* warm_up_ = nullptr;  // That of the last eager step, until a capture follows it.
  Findings eager_findings_;
  Findings graph_findings_;
};

}  // namespace stepgraph::rules

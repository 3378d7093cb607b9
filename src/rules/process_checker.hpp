// Applies the rules to one process's events, once its steps are marked.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <tuple>

#include "rules/model/step_history.hpp"
#include "rules/model/traced_step.hpp"
#include "rules/replay/replays.hpp"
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
  std::uint64_t reshaped = 0;
  /// Kernels in eager steps and between them, from the first that is checked.
  std::uint64_t kernels_inside = 0;
  std::uint64_t kernels_between = 0;
  std::uint64_t outweighed = 0;  ///< Checked steps with fewer kernels than the gap before them.
};

class ProcessChecker {
 public:
  struct Settings {
    std::uint64_t skip_steps = 2;
    std::uint64_t max_steps = 0;
    bool same_body = false;
    bool whole_step = false;
    bool may_replay = true;  ///< False if its verdict is dropped at the first replay.
  };

  explicit ProcessChecker(Settings settings) : settings_{settings}, replays_{settings.may_replay} {}

  /// Values of a step_begin that was put in just before the step's first call. Steps with different
  /// handles are judged apart.
  static constexpr std::uint64_t guessed_step = 1;
  static constexpr std::uint64_t function_step = 2;
  static constexpr std::uint64_t optimizer_step = 3;
  /// The value of a step_end that says that what it ends was no step.
  static constexpr std::uint64_t no_step = 4;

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
  /// The driver's functions that issued work in a step, and were not understood.
  const std::set<std::string>& unread() const { return unread_; }
  bool has_unknown_patches() const { return replays_.has_unknown_patches(); }
  /// Whether PyTorch's operators ran, and its allocator reported no tensor.
  bool lacks_blocks() const { return has_operators_ && !cuda_state_.has_blocks(); }

 private:
  struct OpenStep {
    TracedStep step;
    int depth = 1;
    bool is_eager = true;
    std::uint64_t kernels_before = 0;  // Since the step before it.
  };
  struct Track {
    StepHistory history;
    std::uint64_t steps = 0;
    Findings once_reshaped;  // A new shape has first-use work of its own.
    bool has_replayed = false;
  };

  void keep(const Call& call);
  void begin(std::map<std::uint32_t, OpenStep>& open, const trace::Event& event);
  void end_step(const trace::Event& end);
  void end_capture(const Call& end);
  void judge_eager(OpenStep& open);
  void judge_capture(TracedStep& step, const trace::Event& end);
  void check(const TracedStep& step, Findings& findings) const;

  Settings settings_;
  CudaState cuda_state_;
  Replays replays_;
  StepCounts counts_;
  std::uint64_t last_call_ = 0;
  std::uint64_t last_step_end_ = 0;
  std::uint64_t kernels_since_step_ = 0;
  bool has_operators_ = false;
  std::set<std::string> unread_;
  std::map<std::uint32_t, OpenStep> steps_;                              // By thread.
  std::map<std::uint32_t, OpenStep> captures_;                           // By thread.
  std::map<std::tuple<std::string, std::uint64_t, int>, Track> tracks_;  // By name, handle, device.
  Track* warm_up_ = nullptr;  // That of the last eager step, until a capture follows it.
  Findings eager_findings_;
  Findings graph_findings_;
};

}  // namespace stepgraph::rules

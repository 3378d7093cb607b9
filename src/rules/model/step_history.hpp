// Follows each operation from step to step, in memory that does not grow with their number.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include "rules/model/traced_step.hpp"
#include "rules/report/finding.hpp"

namespace stepgraph::rules {

/// What a step is to the one before it.
enum class Phase : std::uint8_t {
  early,     ///< The earlier one may hold first-use work, so a difference alone proves nothing.
  steady,    ///< Both should be the same.
  capture,   ///< The later one is a capture by a program whose eager steps may be mere warm-up.
  reshaped,  ///< Their shapes differ, which may explain any change.
};

/// Which differences count.
enum class Scrutiny : std::uint8_t {
  steady,   ///< Those between steady steps.
  capture,  ///< Those that began in warm-up and went on into the capture.
};

/// The values that one 8-byte word of an operation has had.
struct History {
  std::vector<std::uint64_t> values;            ///< The first few and the latest few.
  std::array<std::uint64_t, 4> changed_bits{};  ///< By Phase.
  std::uint64_t changes = 0;
  bool held_pointer = false;  ///< It has pointed into memory that CUDA knows.
  bool held_other = false;    ///< It has been anything else but null.

  bool changed(Phase phase, std::uint64_t mask = ~std::uint64_t{0}) const {
    return (changed_bits[static_cast<std::size_t>(phase)] & mask) != 0;
  }
};

/// What the moves of one pointer have shown, as counts of step pairs.
struct Moves {
  std::vector<std::uint64_t> addresses;  ///< The first few.
  std::uint64_t lasting = 0;  ///< It pointed at data from before the step, or for after it.
  std::uint64_t carried = 0;  ///< It seemed to, which is certain once it does so repeatedly.
  std::uint64_t unclear = 0;
  std::uint64_t input = 0;  ///< It pointed at a tensor that is made anew before each step.
  std::uint64_t temporary = 0;
};

/// One operation of the step, over time.
struct Slot {
  /// Keys of `words` besides offsets into the argument buffer.
  enum Shape : std::uint32_t { grid = 0xffffff00, block, bytes, value, contents, shapes };

  Call latest;
  bool always_capture_aware = true;
  /// It copies or fills a buffer at the edge of an inferred step, so it may lie outside the real
  /// one.
  bool may_be_refresh = false;
  /// Its values are from captures of one body, which leave much the same garbage on the stack.
  bool is_between_captures = false;
  std::map<std::uint32_t, History> words;  ///< Only those that have changed.
  std::map<std::uint32_t, Moves> moves;    ///< By Pointer::offset.
};

/// The help for a finding in a Slot that may be a refresh.
constexpr const char* refresh_help =
    "if this only refreshes an input, leave it outside the capture; mark the step to say so";

/// Two steps side by side.
struct Comparison {
  struct Pair {
    Slot* slot;  ///< Its `latest` is the earlier call.
    const Call* later;
  };
  std::vector<Pair> pairs;  ///< In the later step's order.
  std::vector<const Call*> removed;
  std::vector<const Call*> added;
  std::vector<const Call*> reordered;  ///< Paired, but now ahead of one that used to precede it.
  std::uint64_t earlier_born = 0;
  std::uint64_t later_born = 0;
  std::uint64_t earlier_inputs_born = 0;  ///< As TracedStep::inputs_born.
  std::uint64_t later_inputs_born = 0;
  bool earlier_opens_epoch = false;
  bool later_opens_epoch = false;
};

/// Adds to the slot's histories whatever differs between its latest call and `later`.
void note_changes(Slot& slot, const Call& later, Phase phase);

/// A copy, or a kernel that is given one buffer, as a fill is.
bool only_sets_a_buffer(const Call& call);

/// Equal for launches of one kernel, for copies in one direction, for all memsets, and so on.
std::uint64_t operation_type(const trace::Event& operation);

class StepHistory {
 public:
  /// Compares `step` with the one before it. Operations that it lacks are judged and forgotten.
  /// Returns whether their shapes differ.
  bool add(const TracedStep& step, Phase phase, Findings& findings);
  /// Judges the operations of the latest step.
  void judge(Scrutiny scrutiny, Findings& findings) const;
  const std::vector<Slot>& slots() const { return slots_; }

 private:
  std::vector<Slot> slots_;
  std::uint64_t born_ = 0;
  std::uint64_t inputs_born_ = 0;
  bool opened_epoch_ = false;
  bool started_ = false;
};

}  // namespace stepgraph::rules

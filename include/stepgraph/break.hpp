// A part of a step that cannot be captured, and runs between graph segments at every iteration.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "stepgraph/tensor.hpp"

namespace stepgraph {

namespace detail {
struct BreakState;
}  // namespace detail

/// What an iteration does after a Break: `proceed` with the rest of the body, or `skip_rest` of it.
/// A skipped iteration still counts, and all ranks must choose alike.
enum class Flow { proceed, skip_rest };

/// Host code that runs in the middle of every iteration, replays included. The body places it with
/// `Frame::run_eagerly`, which splits the graph into a segment before it and one after. Copies
/// share one action. See docs/breaks.md.
class Break {
 public:
  /// What the action is given at each call.
  struct Arguments {
    /// The number of iterations of the step that ran before this one.
    std::int64_t iteration;
    /// Those given to `Frame::run_eagerly`. Using one after the call throws.
    std::vector<AnyTensor> tensors;

    /// One of `tensors`, typed. Throws UsageError unless it holds elements of `T`, and
    /// `std::out_of_range` for an index past the end.
    template <class T>
    Tensor<T> tensor(std::size_t index) const {
      return Tensor<T>{tensors.at(index)};
    }
  };
  /// It runs outside the body, so it may wait, download, set ports and queue work on the Context.
  /// It may not run a Step of that Context, or pause its memory.
  using Action = std::function<Flow(const Arguments&)>;

  /// What other threads' calls to the Context and its ports do while the action runs.
  enum class Others {
    /// They wait, unless the action idles for 2 s meanwhile. Then this warns, and they take turns.
    wait_unless_stuck,
    wait,       ///< For the iteration's end, so that what they set is for the next one.
    take_turns  ///< They count as the action's own. This is for one that hands work to a thread.
  };

  /// Throws inside a body, whose variables are gone by the time that a replay calls `action`.
  explicit Break(Action action, Others others = Others::wait_unless_stuck);

 private:
  friend class Frame;

  std::shared_ptr<detail::BreakState> state_;
};

}  // namespace stepgraph

// A part of a step that cannot be captured, and runs between graph segments at every iteration.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "stepgraph/tensor.hpp"

namespace stepgraph {

/// What an iteration does after a Break.
enum class Flow { proceed, skip_rest };

class Break {
 public:
  struct Arguments {
    std::int64_t iteration;
    /// Those given to `Frame::run_eagerly`. Using one after the call throws.
    std::vector<AnyTensor> tensors;

    template <class T>
    Tensor<T> tensor(std::size_t index) const {
      return Tensor<T>{tensors.at(index)};
    }
  };
  /// It runs outside the body, so it may wait, download, set ports and queue work on the Context.
  /// So may other threads meanwhile. It may not run a Step of that Context, or pause its memory.
  using Action = std::function<Flow(const Arguments&)>;

  /// Throws inside a body, whose variables are gone by the time that a replay calls `action`.
  explicit Break(Action action);

 private:
  friend class Frame;

  std::shared_ptr<const Action> action_;
};

}  // namespace stepgraph

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "memory/device.hpp"
#include "stepgraph/break.hpp"
#include "trace/event.hpp"

namespace stepgraph::detail {

struct BreakState {
  Break::Action action;
  std::atomic<Break::Others> others;
};

/// A Break at its place in a body. It keeps its tensors as addresses, which outlive the Frame.
class Interruption {
 public:
  /// Call it inside an operation of the Frame.
  Interruption(std::shared_ptr<BreakState> state, std::initializer_list<AnyTensor> tensors);

  Flow run(Device& device, std::int64_t iteration) const;
  /// For comparing captures.
  trace::Event describe() const;

 private:
  struct Argument {
    std::byte* address;
    DType dtype;
    Shape shape;
    std::string name;
  };

  std::shared_ptr<BreakState> state_;
  std::vector<Argument> arguments_;
};

}  // namespace stepgraph::detail

#pragma once

#include <memory>

#include "step/participant.hpp"
#include "stepgraph/step.hpp"
#include "tensor/exchange.hpp"

namespace stepgraph::detail {

/// What the variants of one Step share.
struct Core {
  std::shared_ptr<Exchange> exchange;
  Step::Body body;
  StepOptions options;
  cuda::Waiter::Name name;
  StepState state;
  Tensor<std::int64_t> device_state;
  Accord accord;
  Mode mode = options.mode;  ///< The one in force.
  /// How much of the current attempt at an iteration has reached the device.
  Progress progress = Progress::none;
  StepStats stats{};

  Device& device() const { return exchange->device(); }
};

}  // namespace stepgraph::detail

#pragma once

#include <memory>

#include "ledger/frame_book.hpp"
#include "plan/schedule.hpp"
#include "step/phase.hpp"
#include "step/rank_agreement.hpp"
#include "stepgraph/step.hpp"
#include "tensor/ports/exchange.hpp"

namespace stepgraph::detail {

/// What the variants of one Step share.
struct StepSetup {
  std::shared_ptr<Exchange> exchange;
  Step::Body body;
  StepOptions options;
  cuda::Waiter::Name name;
  StepState state;
  Tensor<std::int64_t> device_state;
  RankAgreement ranks;
  StepPhase phase{options};
  StepStats stats{};
  bool is_profiling = false;

  Device& device() const { return exchange->device(); }
  Mode mode() const { return phase.mode(); }
  /// Recapture is bound by the host, so it would only lose by reordering.
  plan::Order order() const {
    const bool reorders = options.reordering.enabled && mode() == Mode::replay;
    return reorders ? plan::Order::by_data : plan::Order::as_written;
  }
  ledger::Layout planned(const ledger::Layout& layout) const {
    return order() == plan::Order::by_data ? layout.planned(options.reordering.extra_bytes)
                                           : layout.planned();
  }
};

}  // namespace stepgraph::detail

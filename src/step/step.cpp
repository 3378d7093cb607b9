#include "stepgraph/step.hpp"

#include <fmt/format.h>

#include "ledger/file.hpp"
#include "plan/picture.hpp"
#include "step/step_impl.hpp"
#include "tensor/internals.hpp"

namespace stepgraph {

using detail::HostCall;

Step::Step(Context& context, Body body, const StepOptions& options) {
  const HostCall scope{*ContextInternals::device(context), "making a Step"};
  if (!body) throw UsageError{"a Step needs a body"};
  runner_ = std::make_unique<detail::Runner>(ContextInternals::exchange(context), std::move(body),
                                             options);
}

Step::Step(Step&&) noexcept = default;
Step& Step::operator=(Step&&) noexcept = default;
Step::~Step() = default;

detail::Runner& Step::runner() const {
  if (!runner_) throw UsageError{"the Step was moved from"};
  return *runner_;
}

void Step::run(const Key& key) {
  const HostCall scope{runner().device(), "Step::run"};
  runner_->run(key);
}

void Step::reset() {
  const HostCall scope{runner().device(), "Step::reset"};
  runner_->reset();
}

void Step::audit() {
  const HostCall scope{runner().device(), "Step::audit"};
  runner_->audit();
}

void Step::verify(double tolerance, const Key& key) {
  const HostCall scope{runner().device(), "Step::verify"};
  if (!(tolerance >= 0)) throw UsageError{"a tolerance cannot be negative"};
  runner_->verify(tolerance, key);
}

Profile Step::profile(const Key& key) {
  const HostCall scope{runner().device(), "Step::profile"};
  return runner_->profile(key);
}

StepState Step::state() const {
  const HostCall scope{runner().device(), "Step::state (use Frame::iteration)"};
  return runner_->state();
}

void Step::restore(const StepState& state) {
  const HostCall scope{runner().device(), "Step::restore"};
  runner_->device().require_outside_break("Step::restore");
  if (state.iteration < 0) throw UsageError{"a step's iteration cannot be negative"};
  runner_->state() = state;
}

Mode Step::mode() const {
  const std::lock_guard turn{runner().device().turn()};
  return runner_->mode();
}

StepStats Step::stats() const {
  const HostCall scope{runner().device(), "Step::stats"};
  return runner_->stats();
}

void Step::write_dot(const std::string& path) const {
  const HostCall scope{runner().device(), "Step::write_dot"};
  int number = 0;
  for (const detail::Segment& segment : runner_->recording().segments) {
    const std::string file = ++number == 1 ? path : fmt::format("{}.{}", path, number);
    cuda::check(cudaGraphDebugDotPrint(segment.graph.get(), file.c_str(), 0), "write " + file);
  }
}

void Step::write_plan(const std::string& path) const {
  const HostCall scope{runner().device(), "Step::write_plan"};
  const ledger::Layout& layout = runner_->recording().footprint.layout;
  ledger::write_atomically(
      path, plan::draw(runner_->name(), layout.lifetimes, layout.placement, layout.names));
}

}  // namespace stepgraph

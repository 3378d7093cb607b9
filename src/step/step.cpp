#include "stepgraph/step.hpp"

#include <fmt/format.h>

#include "ledger/file.hpp"
#include "plan/picture.hpp"
#include "step/step_impl.hpp"
#include "tensor/internals.hpp"

namespace stepgraph {

using detail::HostCall;
constexpr auto between_iterations = HostCall::When::between_iterations;

Step::Step(Context& context, Body body, const StepOptions& options) {
  const HostCall scope{*ContextInternals::device(context), "making a Step"};
  if (!body) throw UsageError{"a Step needs a body"};
  impl_ = std::make_unique<Impl>(ContextInternals::exchange(context), std::move(body), options);
}

Step::Step(Step&&) noexcept = default;
Step& Step::operator=(Step&&) noexcept = default;
Step::~Step() = default;

Step::Impl& Step::impl() const {
  if (!impl_) throw UsageError{"the Step was moved from"};
  return *impl_;
}

void Step::run(const Key& key) {
  const HostCall scope{impl().device(), "Step::run", between_iterations};
  impl_->run(key);
}

void Step::reset() {
  const HostCall scope{impl().device(), "Step::reset", between_iterations};
  impl_->reset();
}

void Step::audit() {
  const HostCall scope{impl().device(), "Step::audit", between_iterations};
  impl_->audit();
}

void Step::verify(double tolerance, const Key& key) {
  const HostCall scope{impl().device(), "Step::verify", between_iterations};
  if (!(tolerance >= 0)) throw UsageError{"a tolerance cannot be negative"};
  impl_->verify(tolerance, key);
}

Profile Step::profile(const Key& key) {
  const HostCall scope{impl().device(), "Step::profile", between_iterations};
  return impl_->profile(key);
}

StepState Step::state() const {
  const HostCall scope{impl().device(), "Step::state (use Frame::iteration)"};
  return impl_->state();
}

void Step::restore(const StepState& state) {
  const HostCall scope{impl().device(), "Step::restore", between_iterations};
  impl_->device().require_outside_break("Step::restore");
  if (state.iteration < 0) throw UsageError{"a step's iteration cannot be negative"};
  impl_->state() = state;
}

Mode Step::mode() const {
  const std::lock_guard turn{impl().device().turn()};
  return impl_->mode();
}

StepStats Step::stats() const {
  const HostCall scope{impl().device(), "Step::stats"};
  return impl_->stats();
}

void Step::write_dot(const std::string& path) const {
  const HostCall scope{impl().device(), "Step::write_dot"};
  int number = 0;
  for (const detail::Segment& segment : impl_->recording().segments) {
    const std::string file = ++number == 1 ? path : fmt::format("{}.{}", path, number);
    cuda::check(cudaGraphDebugDotPrint(segment.graph.get(), file.c_str(), 0), "write " + file);
  }
}

void Step::write_plan(const std::string& path) const {
  const HostCall scope{impl().device(), "Step::write_plan"};
  const ledger::Layout& layout = impl_->recording().footprint.layout;
  ledger::write_atomically(
      path, plan::draw(impl_->name(), layout.lifetimes, layout.placement, layout.names));
}

}  // namespace stepgraph

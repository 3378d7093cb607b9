#include "step/interruption.hpp"

#include "memory/frame/body_run.hpp"
#include "record/watch.hpp"
#include "stepgraph/error.hpp"
#include "tensor/internals.hpp"
#include "trace/hash.hpp"

namespace stepgraph {

Break::Break(Action action, Others others) : state_{std::make_shared<detail::BreakState>()} {
  state_->action = std::move(action);
  state_->others = others;
  detail::require_outside_body("making a Break");
  if (!state_->action) throw UsageError{"a Break needs an action"};
}

namespace detail {
namespace {

class LentStorage final : public Storage {
 public:
  LentStorage(const std::string& name, std::byte* address, std::size_t bytes,
              std::weak_ptr<const void> loan)
      : Storage{name, bytes}, address_{address}, loan_{std::move(loan)} {}

  std::byte* use(ledger::Range /*part*/, Access /*access*/) override {
    if (loan_.expired()) throw UsageError{describe() + " was lent to a Break that has returned"};
    return address_;
  }

 private:
  std::byte* address_;
  std::weak_ptr<const void> loan_;
};

}  // namespace

Interruption::Interruption(std::shared_ptr<BreakState> state,
                           std::initializer_list<AnyTensor> tensors)
    : state_{std::move(state)} {
  for (const AnyTensor& tensor : tensors) {
    arguments_.push_back(
        {static_cast<std::byte*>(tensor.data()), tensor.dtype(), tensor.shape(), tensor.name()});
  }
}

Flow Interruption::run(Device& device, std::int64_t iteration) const {
  // The claim keeps the action's own allocations from trimming the arena.
  const Pool::ArenaClaim loan = device.pool().claim_arena(device.pool().stats().arena_bytes);
  Break::Arguments lent{iteration, {}};
  for (const auto& [address, dtype, shape, name] : arguments_) {
    const std::size_t bytes = static_cast<std::size_t>(shape.size()) * size_of(dtype);
    lent.tensors.push_back(TensorInternals::make(
        std::make_shared<LentStorage>(name, address, bytes, loan), dtype, shape));
  }
  const BodyRun::Suspended outside_body{device};
  const record::Mute mute;
  const Device::InBreak in_break{device, state_->others};
  const Flow flow = state_->action(lent);
  cuda::check_last_error("run all of a Break's CUDA calls");
  return flow;
}

trace::Event Interruption::describe() const {
  trace::Event event;
  event.kind = trace::Kind::host_function;
  event.handle = reinterpret_cast<std::uintptr_t>(state_.get());
  for (const Argument& argument : arguments_) {
    event.value = trace::hash_mix(event.value, reinterpret_cast<std::uintptr_t>(argument.address));
    event.value = trace::hash_mix(event.value, static_cast<std::uint64_t>(argument.shape.size()));
  }
  return event;
}

}  // namespace detail
}  // namespace stepgraph

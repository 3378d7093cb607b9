#include "stepgraph/frame.hpp"

#include "step/pass.hpp"
#include "stepgraph/error.hpp"
#include "tensor/internals.hpp"

namespace stepgraph {
namespace {

AnyTensor temporary(detail::Body& body, DType dtype, const Shape& shape, const Label& label) {
  if (!label.tag.empty()) {
    throw UsageError{"a temporary cannot have the tag '" + label.tag +
                     "'; only lasting tensors do"};
  }
  const std::size_t bytes = static_cast<std::size_t>(shape.size()) * size_of(dtype);
  return TensorInternals::make(body.allocate(bytes, label.name), dtype, shape);
}

}  // namespace

Frame::Frame(detail::Pass& pass, const Tensor<std::int64_t>& state)
    : Queue{pass.setup().device().ordinal(), pass.setup().device().stream()},
      pass_{&pass},
      iteration_{state[offsetof(StepState, iteration) / sizeof(std::int64_t)]} {}

AnyTensor Frame::allocate(DType dtype, const Shape& shape, const Label& label) {
  return temporary(pass_->body(), dtype, shape, label);
}

const Key& Frame::key() const { return pass_->key(); }

Random Frame::random() { return pass_->random(); }

Fork Frame::fork() {
  const cuda::DeviceGuard guard{device()};
  return {pass_->body().shared_from_this(), pass_->body().open_fork()};
}

void Frame::run_if(const Tensor<std::int32_t>& condition, const Arm& then, const Arm& otherwise) {
  pass_->run_branch(condition, then, otherwise, false);
}

void Frame::run_while(const Tensor<std::int32_t>& condition, const Arm& body) {
  pass_->run_branch(condition, body, {}, true);
}

void Frame::run_eagerly(const Break& part, std::initializer_list<AnyTensor> tensors) {
  if (!part.action_) throw UsageError{"the Break was moved from"};
  const cuda::DeviceGuard guard{device()};
  pass_->run_break([&] {
    const Call scope{*this};
    return detail::Interruption{part.action_, tensors};
  }());
}

void Frame::section(const std::string& name) {
  pass_->note_section(name);
  detail::Exchange& exchange = *pass_->setup().exchange;
  if (!exchange.waiter().has_deadline()) return;
  const Call scope{*this};
  exchange.enqueue_mark(stream(), name);
}

Fork::Fork(std::shared_ptr<detail::Body> body, int index)
    : Queue{body->device().ordinal(), body->stream_of(index)},
      body_{std::move(body)},
      index_{index} {}

// A join that fails here is tried again at the end of the body, which reports it.
Fork::~Fork() {
  if (body_) cuda::clean_up_on(device(), [this] { body_->join(index_); });
}

void Fork::join() {
  const cuda::DeviceGuard guard{device()};
  if (body_) body_->join(index_);
}

AnyTensor Fork::allocate(DType dtype, const Shape& shape, const Label& label) {
  return temporary(*body_, dtype, shape, label);
}

void Fork::require_open() const {
  if (!body_ || !body_->is_open(index_)) throw UsageError{"the fork was joined, or moved from"};
}

}  // namespace stepgraph

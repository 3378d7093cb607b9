#include "stepgraph/frame.hpp"

#include "memory/body.hpp"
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

Frame::Frame(std::shared_ptr<detail::Body> body, const Tensor<std::int64_t>& state)
    : Queue{body->device().ordinal(), body->device().stream()},
      body_{std::move(body)},
      iteration_{state[offsetof(StepState, iteration) / sizeof(std::int64_t)]},
      random_{reinterpret_cast<const StepState*>(state.data())} {}

AnyTensor Frame::allocate(DType dtype, const Shape& shape, const Label& label) {
  return temporary(*body_, dtype, shape, label);
}

Fork Frame::fork() {
  const cuda::DeviceGuard guard{device()};
  return {body_, body_->open_fork()};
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

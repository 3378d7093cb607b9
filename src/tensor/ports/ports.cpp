#include "stepgraph/ports.hpp"

#include "tensor/internals.hpp"
#include "tensor/ports/inbound.hpp"
#include "tensor/ports/outbound.hpp"

namespace stepgraph::detail {
namespace {

Tensor<std::uint8_t> bytes_of(const std::shared_ptr<Storage>& storage) {
  return Tensor<std::uint8_t>{TensorInternals::make(storage, DType::byte, {storage->bytes()})};
}

/// Waits without the turn, so that a thread that logs does not hold up the one that trains.
void await_results(Outbound& ring, const char* what) {
  std::uint64_t due = 0;
  {
    const HostCall scope{ring.exchange().device(), what};
    due = ring.due();
  }
  ring.exchange().waiter().wait_for(due);
}

}  // namespace

InboundPort::InboundPort(Context& context, const Shape& shape, ElementType element,
                         const PortOptions& options, bool persists) {
  const HostCall scope{*ContextInternals::device(context), "making an Input or a Value"};
  ring_ = std::make_shared<Inbound>(ContextInternals::exchange(context), options.name,
                                    element.bytes, shape.size(), shape.rank() == 0 ? 1 : shape[0],
                                    options.depth, persists);
  ring_->buffer().set_dtype(element.dtype);
  bytes_ = bytes_of(ring_);
  shape_ = shape;
}

void InboundPort::write(const void* elements, std::size_t count, const void* padding) {
  const HostCall scope{ring_->exchange().device(), "setting an Input or a Value"};
  ring_->write(elements, count, padding);
}

void InboundPort::write_row(std::int64_t row, const void* elements, std::size_t count) {
  const HostCall scope{ring_->exchange().device(), "setting an Input"};
  ring_->write_row(row, elements, count);
}

void InboundPort::keep() {
  const HostCall scope{ring_->exchange().device(), "Input::keep"};
  ring_->keep();
}

OutboundPort::OutboundPort(Context& context, const Shape& shape, ElementType element,
                           const PortOptions& options) {
  const HostCall scope{*ContextInternals::device(context), "making an Output"};
  ring_ = std::make_shared<Outbound>(ContextInternals::exchange(context), options.name,
                                     element.bytes * static_cast<std::size_t>(shape.size()),
                                     options.depth);
  ring_->buffer().set_dtype(element.dtype);
  bytes_ = bytes_of(ring_);
  shape_ = shape;
}

OutboundPort::Records OutboundPort::take(bool wait) {
  if (wait) await_results(*ring_, "Output::flush");
  const HostCall scope{ring_->exchange().device(), "Output::drain"};
  Records records;
  ring_->take(records.iterations, records.bytes, wait);
  return records;
}

OutboundPort::Records OutboundPort::await_newest() {
  await_results(*ring_, "Output::latest");
  const HostCall scope{ring_->exchange().device(), "Output::latest"};
  Records records;
  ring_->newest(records.iterations, records.bytes);
  return records;
}

}  // namespace stepgraph::detail

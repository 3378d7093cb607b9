#include "tensor/ports/exchange.hpp"

#include "tensor/ports/inbound.hpp"
#include "tensor/ports/outbound.hpp"

namespace stepgraph::detail {

Exchange::Exchange(std::shared_ptr<Device> device)
    : device_{std::move(device)},
      pinned_{cuda::make_pinned(ticket_count * sizeof(Ticket))},
      upload_stream_{cuda::make_stream()},
      upload_event_{cuda::make_event()},
      sequence_storage_{allocate(sizeof(std::uint64_t), "sequence")},
      sequence_{address_of<std::uint64_t>(*sequence_storage_)} {
  std::uninitialized_value_construct_n(tickets(), ticket_count);
}

Exchange::~Exchange() { waiter().outlast(launched_); }

std::shared_ptr<Storage> Exchange::allocate(std::size_t bytes, const std::string& name) {
  auto storage = device_->allocate(bytes, name, internal_tag);
  cuda::check(cudaMemsetAsync(address_of<void>(*storage), 0, bytes, device_->stream()),
              "clear device memory");
  // Uploads must not overtake that, nor the work that had this memory before.
  cuda::order_after(upload_stream_.get(), device_->stream(), upload_event_);
  return storage;
}

void Exchange::post(const std::shared_ptr<Inbound>& port) { posted_.push_back(port); }

std::uint64_t Exchange::posted_chunks() const {
  std::uint64_t chunks = 0;
  for (const auto& posted : posted_) {
    if (const auto port = posted.lock()) chunks += port->chunks();
  }
  return chunks;
}

cudaStream_t Exchange::begin_upload() {
  uploading_ = true;
  return upload_stream_.get();
}

void Exchange::wait_for_uploads() const noexcept {
  cuda::ignore(cudaStreamSynchronize(upload_stream_.get()));
}

void Exchange::prepare_for_body() {
  constexpr std::size_t most_staged_bytes = std::size_t{256} << 20U;
  waiter().wait_for(host_buffers_free_after_);
  if (staging_.used_bytes() > most_staged_bytes) waiter().wait_for_stream();
  device_->release_finished();
}

void Exchange::make_room(Outputs outputs) {
  if (launched_ >= ticket_count) waiter().wait_for(launched_ - ticket_count + 1);
  for (const auto& output : outputs) output->make_room();
}

Exchange::Deliveries Exchange::prepare(cuda::Waiter::Name step, const StepState& state) {
  make_room({});
  waiter().expect(launched_, step, state.iteration);
  if (uploading_) cuda::order_after(device_->stream(), upload_stream_.get(), upload_event_);
  uploading_ = false;
  Ticket& ticket = tickets()[launched_ % ticket_count];
  ticket.state = state;
  ticket.transfer_count = 0;
  ticket.chunks = 0;
  Deliveries ports;
  for (const auto& posted : posted_) {
    const auto port = posted.lock();
    if (!port) continue;
    if (ticket.transfer_count < Ticket::capacity) {
      ticket.transfers[ticket.transfer_count++] = {port->source(), port->target(), ticket.chunks};
      ticket.chunks += port->chunks();
    } else {
      cuda::check(cudaMemcpyAsync(port->target(), port->source(), port->bytes(), cudaMemcpyDefault,
                                  device_->stream()),
                  "send a port's data");
    }
    ports.push_back(port);
  }
  return ports;
}

void Exchange::enqueue_begin(StepState* state, std::uint64_t expected_chunks) {
  launch_begin(device_->stream(), tickets(), sequence_, state, expected_chunks);
}

void Exchange::enqueue_mark(cudaStream_t stream, const std::string& section) {
  launch_mark(stream, waiter().intern(section), sequence_, &waiter().marks().section);
}

void Exchange::enqueue_end(Outputs outputs) {
  std::vector<Publication> publications;
  for (const auto& output : outputs) publications.push_back(output->publication());
  launch_end(device_->stream(), publications, sequence_, &waiter().marks().finished);
}

void Exchange::commit(Outputs outputs, std::int64_t iteration) {
  for (const auto& output : outputs) output->expect(launched_, iteration);
  ++launched_;
  for (const auto& posted : posted_) {
    if (const auto port = posted.lock()) port->delivered_by(launched_);
  }
  posted_.clear();
}

}  // namespace stepgraph::detail

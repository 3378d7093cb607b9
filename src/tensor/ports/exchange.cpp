#include "tensor/ports/exchange.hpp"

#include <atomic>
#include <cstring>

#include "tensor/ports/inbound.hpp"
#include "tensor/ports/outbound.hpp"

namespace stepgraph::detail {

Exchange::Exchange(std::shared_ptr<Device> device)
    : device_{std::move(device)},
      pinned_{cuda::make_pinned(sizeof(TicketRing))},
      upload_stream_{cuda::make_stream()},
      upload_event_{cuda::make_event()},
      mailbox_storage_{allocate(sizeof(Mailbox), "mailbox")},
      mailbox_{address_of<Mailbox>(*mailbox_storage_)} {
  std::uninitialized_value_construct_n(ring(), 1);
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

void Exchange::write_transfers(const Deliveries& ports) {
  Ticket& ticket = next_ticket();
  Ticket::Header& header = ticket.header;
  const auto add = [&](const Inbound& port, const void* from) {
    header.transfers[header.transfer_count++] = {from, port.target(), header.chunks};
    header.chunks += port.chunks();
  };
  header.transfer_count = 0;
  header.chunks = 0;
  std::vector<const Inbound*> others;
  for (const auto& port : ports) {
    if (port->is_uploaded() || header.transfer_count == Ticket::capacity ||
        header.chunks + port->chunks() > Ticket::most_payload_chunks) {
      others.push_back(port.get());
      continue;
    }
    std::memcpy(&ticket.payload[header.chunks * chunk_bytes], port->source(),
                port->chunks() * chunk_bytes);
    add(*port, nullptr);
  }
  header.payload_chunks = static_cast<std::uint32_t>(header.chunks);
  for (const Inbound* port : others) {
    if (header.transfer_count < Ticket::capacity) {
      add(*port, port->source());
    } else {
      cuda::check(cudaMemcpyAsync(port->target(), port->source(), port->bytes(), cudaMemcpyDefault,
                                  device_->stream()),
                  "send a port's data");
    }
  }
}

Exchange::Deliveries Exchange::prepare(cuda::Waiter::Name step, const StepState& state,
                                       Ending ending, std::shared_ptr<Lap> lap) {
  make_room({});
  collect_laps();  // Before this iteration can take the place of one's time.
  waiter().expect(launched_, step, state.iteration);
  if (uploading_) cuda::order_after(device_->stream(), upload_stream_.get(), upload_event_);
  uploading_ = false;
  next_ticket().header.state = state;
  next_ticket().header.ending = lap ? Ending::timed : ending;
  next_lap_ = std::move(lap);
  Deliveries ports;
  for (const auto& posted : posted_) {
    if (auto port = posted.lock()) ports.push_back(std::move(port));
  }
  write_transfers(ports);
  return ports;
}

void Exchange::enqueue_begin(StepState* state, std::uint64_t expected_chunks) {
  launch_begin(device_->stream(), ring(), mailbox_, state, expected_chunks);
}

void Exchange::enqueue_mark(cudaStream_t stream, const std::string& section) {
  launch_mark(stream, waiter().intern(section), mailbox_, &waiter().marks().section);
}

void Exchange::enqueue_end(Outputs outputs) {
  std::vector<Publication> publications;
  for (const auto& output : outputs) publications.push_back(output->publication());
  launch_end(device_->stream(), publications, ring(), mailbox_, &waiter().marks().finished);
}

cudaGraphNode_t Exchange::add_fetch(cudaGraph_t graph) const {
  return detail::add_fetch(graph, ring(), mailbox_);
}

void Exchange::commit(Outputs outputs, std::int64_t iteration) {
  for (const auto& output : outputs) output->expect(launched_, iteration);
  const Ticket::Header& header = next_ticket().header;
  if (header.chunks == header.payload_chunks) {
    std::atomic_ref{ring()->seals[launched_ % ticket_count]}.store(
        (launched_ + 1) << TicketRing::size_bits | header.payload_chunks,
        std::memory_order_release);
  }
  if (next_lap_) ++laps_.emplace_back(launched_, std::move(next_lap_)).second->running;
  ++launched_;
  for (const auto& posted : posted_) {
    if (const auto port = posted.lock()) port->delivered_by(launched_);
  }
  posted_.clear();
}

void Exchange::collect_laps() {
  for (; !laps_.empty() && laps_.front().first < waiter().finished(); laps_.pop_front()) {
    const auto& [sequence, lap] = laps_.front();
    lap->seconds += static_cast<double>(ring()->nanoseconds[sequence % ticket_count]) / 1e9;
    --lap->running;
  }
}

}  // namespace stepgraph::detail

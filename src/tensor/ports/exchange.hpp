#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "memory/device.hpp"
#include "memory/storage.hpp"
#include "stepgraph/tensor.hpp"
#include "tensor/ports/exchange_kernels.hpp"
#include "tensor/ports/staging.hpp"

namespace stepgraph::detail {

class Inbound;
class Outbound;

// Note [Tickets]
// A Context numbers the iterations of all its steps in one sequence, which host and device each
// count. Before iteration n the host writes ticket n of a ring in pinned memory: the step's state,
// and a copy for each port that was set, with the data itself if that is small. The iteration's
// first kernel carries the ticket out. Its last kernel copies the outputs to their rings, and
// raises a flag in pinned memory to n + 1. So an iteration is one graph launch with arguments that
// never change, and the flag alone tells the host which slots it may use again.
//
// A ticket whose launch failed is written again. So the host seals it only after the launch, and
// only a sealed one may be fetched into device memory by the iteration before. Even then, no port
// changes before its iteration begins, so work between two iterations sees the earlier one's data.
//
// A small output's words carry their iteration's tag, so they need not arrive ahead of the flag.

/// The device's time for the segments of one iteration.
struct Lap {
  double seconds = 0;
  int running = 0;  ///< Segments that were launched, and are not in `seconds` yet.
};

/// The traffic between the host and the iterations of one Context. Apart from `waiter`, calls
/// need the device's turn, and the device to be current.
class Exchange {
 public:
  using Outputs = std::span<const std::shared_ptr<Outbound>>;
  using Deliveries = std::vector<std::shared_ptr<Inbound>>;

  explicit Exchange(std::shared_ptr<Device> device);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange();

  Device& device() const { return *device_; }
  /// Zeroed device memory that is never paused.
  std::shared_ptr<Storage> allocate(std::size_t bytes, const std::string& name);

  /// It has the device's count of iterations, and is no part of the training state.
  const Storage& mailbox() const { return *mailbox_storage_; }

  /// 0 for the Context's first step, 1 for its second, and so on.
  std::uint64_t number_step() { return steps_++; }

  /// How many iterations have been launched. Each segment of one counts.
  std::uint64_t launched() const { return launched_; }
  cuda::Waiter& waiter() const { return device_->waiter(); }
  Staging& staging() { return staging_; }

  /// The next ticket begins an iteration of a step. Its Breaks give it more.
  void begin_iteration() { first_ticket_ = launched_; }
  std::uint64_t first_ticket() const { return first_ticket_; }

  /// Notes that the last iteration uploads from pinned memory which the body may write.
  void hold_host_buffers() { host_buffers_free_after_ = launched_; }
  /// Waits until a body may run: until those are free, and not too much is staged.
  void prepare_for_body();

  /// Has the next iteration, of whichever step, deliver this port's new data.
  void post(const std::shared_ptr<Inbound>& port);
  std::uint64_t posted_chunks() const;
  /// For copies that overlap earlier iterations. The next iteration waits for them.
  cudaStream_t begin_upload();
  void wait_for_uploads() const noexcept;

  /// Waits until the next iteration has a ticket, and a slot in each of `outputs`.
  void make_room(Outputs outputs);
  /// Writes the next iteration's ticket. Nothing is lost if that iteration is never launched.
  /// Hold the result until then: the ticket points into those ports. With a `lap`, the
  /// iteration is timed.
  [[nodiscard]] Deliveries prepare(cuda::Waiter::Name step, const StepState& state,
                                   Ending ending = Ending::fenced, std::shared_ptr<Lap> lap = {});
  void enqueue_begin(StepState* state, std::uint64_t expected_chunks);
  void enqueue_mark(cudaStream_t stream, const std::string& section);
  void enqueue_end(Outputs outputs);
  /// See `detail::add_fetch`.
  cudaGraphNode_t add_fetch(cudaGraph_t graph) const;
  /// Notes that the prepared iteration was launched, from its first kernel to its last.
  void commit(Outputs outputs, std::int64_t iteration);
  /// Adds the times of the iterations that have ended to their laps.
  void collect_laps();

 private:
  TicketRing* ring() const { return reinterpret_cast<TicketRing*>(pinned_.get()); }
  Ticket& next_ticket() const { return ring()->tickets[launched_ % ticket_count]; }
  void write_transfers(const Deliveries& ports);

  std::shared_ptr<Device> device_;
  cuda::Pinned pinned_;
  cuda::Stream upload_stream_;
  cuda::Event upload_event_;
  std::shared_ptr<Storage> mailbox_storage_;
  Mailbox* mailbox_;
  std::uint64_t steps_ = 0;
  std::uint64_t launched_ = 0;
  std::uint64_t first_ticket_ = 0;
  std::uint64_t host_buffers_free_after_ = 0;
  Staging staging_;
  std::vector<std::weak_ptr<Inbound>> posted_;
  std::shared_ptr<Lap> next_lap_;
  std::deque<std::pair<std::uint64_t, std::shared_ptr<Lap>>> laps_;  // With their sequence numbers.
  bool uploading_ = false;
};

/// The address of memory from `Exchange::allocate`.
template <class T>
T* address_of(Storage& storage) {
  return reinterpret_cast<T*>(storage.use({0, storage.bytes()}, Access::unknown));
}

}  // namespace stepgraph::detail

#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "memory/body.hpp"
#include "record/graph_reader.hpp"
#include "stepgraph/error.hpp"
#include "stepgraph/step.hpp"
#include "tensor/inbound.hpp"
#include "tensor/outbound.hpp"

namespace stepgraph::detail {

/// A captured iteration, and everything that must outlive its graph.
struct Recording {
  cuda::Graph graph;
  Body::Footprint footprint;
  std::vector<std::shared_ptr<Inbound>> inputs;
  std::vector<std::shared_ptr<Outbound>> outputs;
  Pool::ArenaClaim arena;
  std::vector<record::Waiver> waivers;
  bool is_empty = false;  ///< The body itself added no node.
};

/// What can be done with a body: run it, capture it, and launch its capture. The Runner decides
/// which. Calls need the device's turn, and the device to be current.
class Executor {
 public:
  Executor(std::shared_ptr<Exchange> exchange, Step::Body body, std::uint64_t seed);

  Device& device() const { return exchange_->device(); }
  StepState& state() { return state_; }
  bool is_training_state(const Storage& storage) const {
    return &storage != &exchange_->sequence();
  }

  /// Starts an attempt at the next iteration: checks that it can start, and waits for its ticket.
  void begin_attempt();
  /// How much of the attempt has reached the device.
  Progress progress() const { return progress_; }
  void set_progress(Progress progress) { progress_ = progress; }
  /// Throws unless every Input and Value that the body has read before is ready.
  void require_inputs() const;
  /// Throws if the graph's memory is paused, or has lost its contents.
  void require_memory(const Recording& recording);

  /// Runs the iteration, and returns where its temporaries were.
  ledger::Layout run_eagerly();
  /// Runs nothing. Temporaries follow `plan`, which may be null.
  Recording capture(const ledger::Layout* plan);
  /// If `counts` is given, it is called after the launch, and says whether that was an iteration.
  void launch(cudaGraphExec_t executable, const Recording& recording,
              const std::function<bool()>& counts = {});

  /// Sends what was set to the device, without an iteration.
  void deliver();
  /// Runs the body eagerly in one stream, on poisoned memory that is never reused. It does not
  /// count as an iteration, and publishes nothing.
  void rehearse();

  /// Waits for this step's iterations, and forgets what its body used.
  void forget();

 private:
  std::shared_ptr<Body> make_body(ledger::Reuse reuse, const ledger::Layout* plan) const;
  Recording run_body(Body& body);
  /// Leaves the ticket open: the caller ends it.
  Recording run_on_ticket(ledger::Reuse reuse);
  void begin_ticket();
  void end_ticket_uncounted();
  void require_memory(const std::vector<std::shared_ptr<Storage>>& used, std::size_t arena_bytes);
  void commit(const Recording* counted);

  std::shared_ptr<Exchange> exchange_;
  Step::Body body_;
  StepState state_;
  Tensor<std::int64_t> device_state_;
  Progress progress_ = Progress::none;
  Exchange::Deliveries deliveries_;
  std::uint64_t launched_ = 0;
  std::uint64_t checked_epoch_ = 0;
  /// The size of the first kernel's grid, which stays fixed so that captures can be compared.
  std::optional<std::uint64_t> captured_chunks_;
  /// What the body has used before, so that a problem is found while nothing has run yet.
  std::vector<std::weak_ptr<Inbound>> known_inputs_;
  std::vector<std::weak_ptr<Storage>> last_used_;
  bool uses_arena_ = false;
};

}  // namespace stepgraph::detail

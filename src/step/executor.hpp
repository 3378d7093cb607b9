#pragma once

#include <memory>
#include <vector>

#include "memory/body.hpp"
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
};

/// The three things that can be done with a body: run it, capture it, and launch its capture. The
/// Runner decides which. Calls need the device's turn, and the device to be current.
class Executor {
 public:
  Executor(std::shared_ptr<Exchange> exchange, Step::Body body, std::uint64_t seed);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  Device& device() const { return exchange_->device(); }
  StepState& state() { return state_; }

  /// Starts an attempt at the next iteration: checks that it can start, and waits for its ticket.
  void begin_attempt();
  /// How much of the attempt has reached the device.
  Progress progress() const { return progress_; }

  /// Runs the iteration, and returns where its temporaries were.
  ledger::Layout run_eagerly();
  /// Runs nothing. Temporaries follow `plan`, which may be null.
  Recording capture(const ledger::Layout* plan);
  void launch(cudaGraphExec_t executable, const Recording& recording);

  /// Waits for this step's iterations, and forgets what its body used.
  void forget();

 private:
  Recording run_body(Body& body);
  void require_inputs() const;
  void require_memory(const std::vector<std::shared_ptr<Storage>>& used, std::size_t arena_bytes);
  void commit(const Recording& recording);

  std::shared_ptr<Exchange> exchange_;
  Step::Body body_;
  StepState state_;
  Tensor<std::int64_t> device_state_;
  Progress progress_ = Progress::none;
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

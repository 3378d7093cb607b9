#include "step/executor.hpp"

#include <algorithm>

#include "cuda/graph.hpp"
#include "record/watch.hpp"
#include "step/scopes.hpp"
#include "tensor/internals.hpp"

namespace stepgraph {

struct FrameInternals {
  static Frame make(detail::Body& body, const Tensor<std::int64_t>& state) {
    return {body.shared_from_this(), state};
  }
};

namespace detail {
namespace {

void wait_for_device() {
  const record::Mute mute;
  cuda::check(cudaDeviceSynchronize(), "finish earlier work");
}

/// Otherwise the body would be blamed for it, or it would be lost.
void require_no_earlier_error() {
  cuda::check_last_error("start, because an earlier CUDA call on this thread failed unchecked");
}

}  // namespace

Executor::Executor(std::shared_ptr<Exchange> exchange, Step::Body body, std::uint64_t seed)
    : exchange_{std::move(exchange)},
      body_{std::move(body)},
      state_{.seed = seed},
      device_state_{TensorInternals::make(exchange_->allocate(sizeof(StepState), "step state"),
                                          DType::int64,
                                          {sizeof(StepState) / sizeof(std::int64_t)})} {}

void Executor::forget() {
  exchange_->wait_for(launched_);
  progress_ = Progress::none;
  checked_epoch_ = 0;
  captured_chunks_.reset();
  known_inputs_.clear();
  last_used_.clear();
  uses_arena_ = false;
}

void Executor::begin_attempt() {
  progress_ = Progress::none;
  if (cuda::is_capturing(device().stream())) {
    throw UsageError{"the Context's stream is being captured by other code"};
  }
  exchange_->make_room({});
}

void Executor::require_inputs() const {
  for (const auto& known : known_inputs_) {
    if (const auto input = known.lock()) input->require_ready();
  }
}

void Executor::require_memory(const std::vector<std::shared_ptr<Storage>>& used,
                              std::size_t arena_bytes) {
  const std::uint64_t epoch = Pool::epoch();
  if (epoch == checked_epoch_) return;
  for (const auto& storage : used) {
    const std::string obstacle = storage->obstacle();
    if (!obstacle.empty()) throw_freed_memory(obstacle);
  }
  Pool& pool = device().pool();
  if (!pool.try_grow_arena(arena_bytes)) pool.out_of_memory("the arena", arena_bytes, nullptr);
  checked_epoch_ = epoch;
}

void Executor::require_memory(const Recording& recording) {
  require_memory(recording.footprint.used, *recording.arena);
}

std::shared_ptr<Body> Executor::make_body(ledger::Reuse reuse, const ledger::Layout* plan) const {
  return std::make_shared<Body>(device().shared_from_this(), reuse, plan, wait_for_device);
}

Recording Executor::run_body(Body& body) {
  Recording recording;
  {
    const Body::Running running{body};
    {
      const record::Mute unmuted{false};
      Frame frame = FrameInternals::make(body, device_state_);
      body_(frame);
    }
    // A bad `<<<>>>` leaves a capture intact, and its kernel would be missing without a word.
    cuda::check_last_error("run all of the body's CUDA calls");
    recording.footprint = body.finish();
  }
  for (const auto& storage : recording.footprint.used) {
    if (auto input = std::dynamic_pointer_cast<Inbound>(storage)) recording.inputs.push_back(input);
    if (auto output = std::dynamic_pointer_cast<Outbound>(storage)) {
      recording.outputs.push_back(output);
    }
  }
  std::erase_if(known_inputs_, [&](const auto& known) {
    return known.expired() || std::ranges::count(recording.inputs, known.lock()) > 0;
  });
  known_inputs_.insert(known_inputs_.end(), recording.inputs.begin(), recording.inputs.end());
  return recording;
}

void Executor::begin_ticket() {
  require_inputs();
  require_no_earlier_error();
  deliveries_ = exchange_->prepare(state_);
  exchange_->enqueue_begin(reinterpret_cast<StepState*>(device_state_.data()),
                           exchange_->posted_chunks());
}

void Executor::end_ticket_uncounted() {
  exchange_->enqueue_end({});
  commit(nullptr);
}

Recording Executor::run_on_ticket(ledger::Reuse reuse) {
  std::vector<std::shared_ptr<Storage>> used;
  for (const auto& last : last_used_) {
    if (auto storage = last.lock()) used.push_back(std::move(storage));
  }
  require_memory(used, uses_arena_ ? 1 : 0);
  const auto body = make_body(reuse, nullptr);
  begin_ticket();
  progress_ = Progress::partial;
  try {
    Recording recording = run_body(*body);
    exchange_->make_room(recording.outputs);
    return recording;
  } catch (...) {
    cuda::clean_up_on(device().ordinal(), [this] {
      static_cast<void>(cudaGetLastError());
      end_ticket_uncounted();  // The ticket was used, so the sequence must move on.
    });
    throw;
  }
}

ledger::Layout Executor::run_eagerly() {
  Recording recording = run_on_ticket(ledger::Reuse::eager);
  exchange_->enqueue_end(recording.outputs);
  commit(&recording);
  last_used_.assign(recording.footprint.used.begin(), recording.footprint.used.end());
  uses_arena_ = recording.footprint.layout.placement.bytes > 0;
  return std::move(recording.footprint.layout);
}

void Executor::deliver() {
  begin_ticket();
  end_ticket_uncounted();
}

void Executor::rehearse() {
  run_on_ticket(ledger::Reuse::never);
  end_ticket_uncounted();
}

Recording Executor::capture(const ledger::Layout* plan) {
  require_no_earlier_error();
  if (!captured_chunks_) {
    std::uint64_t chunks = 0;
    for (const auto& known : known_inputs_) {
      if (const auto input = known.lock()) chunks += input->chunks();
    }
    captured_chunks_ = std::max(chunks, exchange_->posted_chunks());
  }
  const auto body = make_body(ledger::Reuse::captured, plan);
  std::vector<record::Waiver> waivers;
  const WaiverLog log{device().stream(), waivers};
  cuda::Capture capture{device().stream()};
  exchange_->enqueue_begin(reinterpret_cast<StepState*>(device_state_.data()), *captured_chunks_);
  Recording recording = run_body(*body);
  recording.is_empty = log.nodes_so_far() == 1;
  exchange_->enqueue_end(recording.outputs);
  recording.graph = capture.finish();
  body->order_reuse(recording.graph.get());
  recording.arena = device().pool().claim_arena(recording.footprint.layout.placement.bytes);
  recording.waivers = waivers;
  checked_epoch_ = 0;  // This graph may reach memory that the last one did not.
  return recording;
}

void Executor::launch(cudaGraphExec_t executable, const Recording& recording,
                      const std::function<bool()>& counts) {
  require_inputs();
  require_memory(recording);
  exchange_->make_room(recording.outputs);
  deliveries_ = exchange_->prepare(state_);
  cuda::check(cudaGraphLaunch(executable, device().stream()), "launch the graph");
  bool is_iteration = true;
  try {
    is_iteration = !counts || counts();
  } catch (...) {
    commit(nullptr);
    throw;
  }
  commit(is_iteration ? &recording : nullptr);
}

void Executor::commit(const Recording* counted) {
  exchange_->commit(counted != nullptr ? Exchange::Outputs{counted->outputs} : Exchange::Outputs{},
                    state_.iteration);
  launched_ = exchange_->launched();
  deliveries_.clear();
  if (counted == nullptr) return;
  progress_ = Progress::complete;
  ++state_.iteration;
  for (const auto& input : counted->inputs) input->consume();
}

}  // namespace detail
}  // namespace stepgraph

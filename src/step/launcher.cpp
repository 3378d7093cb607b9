#include "step/launcher.hpp"

#include <algorithm>

#include "cuda/graph.hpp"
#include "step/pass.hpp"
#include "step/wiring.hpp"

namespace stepgraph::detail {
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

void Launcher::require_inputs() const {
  for (const auto& known : known_inputs_) {
    if (const auto input = known.lock()) input->require_ready();
  }
}

void Launcher::require_memory(const std::vector<std::shared_ptr<Storage>>& used,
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

void Launcher::require_memory(const Recording& recording) {
  require_memory(recording.footprint.used, *recording.arena);
}

std::shared_ptr<Body> Launcher::make_body(ledger::Reuse reuse, const ledger::Layout* plan) const {
  return std::make_shared<Body>(device().shared_from_this(), reuse, plan, wait_for_device);
}

Segment& Launcher::end_segment(Body& body, Recording& recording) {
  Segment& segment = recording.segments.emplace_back();
  for (const auto& storage : body.end_segment()) {
    if (auto input = std::dynamic_pointer_cast<Inbound>(storage)) segment.inputs.push_back(input);
    if (auto output = std::dynamic_pointer_cast<Outbound>(storage)) {
      segment.outputs.push_back(output);
    }
  }
  if (recording.segments.size() > 1) return segment;  // A Break may set what a later one reads.
  std::erase_if(known_inputs_, [&](const auto& known) {
    return known.expired() || std::ranges::count(segment.inputs, known.lock()) > 0;
  });
  known_inputs_.insert(known_inputs_.end(), segment.inputs.begin(), segment.inputs.end());
  return segment;
}

Flow Launcher::interrupt(const Interruption& interruption) {
  const Flow flow = interruption.run(device(), setup_.state.iteration);
  setup_.ranks.require_same(flow == Flow::proceed ? "goes on after a Break"
                                                  : "skips the rest after a Break");
  return flow;
}

void Launcher::enqueue_begin(std::uint64_t chunks) {
  exchange().enqueue_begin(reinterpret_cast<StepState*>(setup_.device_state.data()), chunks);
}

void Launcher::begin_ticket() {
  require_no_earlier_error();
  deliveries_ = exchange().prepare(setup_.name, setup_.state);
  enqueue_begin(exchange().posted_chunks());
  has_open_ticket_ = true;
}

void Launcher::end_ticket(Exchange::Outputs outputs) {
  if (!outputs.empty()) exchange().make_room(outputs);
  exchange().enqueue_end(outputs);
  commit(outputs);
}

void Launcher::commit(Exchange::Outputs outputs) {
  exchange().commit(outputs, setup_.state.iteration);
  launched_ = exchange().launched();
  deliveries_.clear();
  has_open_ticket_ = false;
}

void Launcher::count_iteration(std::span<const Segment> segments) {
  setup_.progress = Progress::complete;
  ++setup_.state.iteration;
  for (const Segment& segment : segments) {
    for (const auto& input : segment.inputs) input->consume();
  }
}

Recording Launcher::run_on_tickets(ledger::Reuse reuse) {
  std::vector<std::shared_ptr<Storage>> used;
  for (const auto& last : last_used_) {
    if (auto storage = last.lock()) used.push_back(std::move(storage));
  }
  require_memory(used, uses_arena_ ? 1 : 0);
  require_inputs();
  const auto body = make_body(reuse, nullptr);
  Recording recording;
  begin_ticket();
  setup_.progress = Progress::partial;
  try {
    const Body::Running running{*body};
    const auto finish_segment = [&] {
      const Segment& segment = end_segment(*body, recording);
      end_ticket(reuse == ledger::Reuse::never ? Exchange::Outputs{} : segment.outputs);
    };
    const Flow flow = Pass{setup_, key_, *body, recording.annotations}.run([&](const auto& stop) {
      has_breaks_ = true;
      finish_segment();
      const Flow next = interrupt(stop);
      if (next == Flow::proceed) begin_ticket();
      return next;
    });
    if (flow == Flow::proceed) finish_segment();
    recording.footprint = body->finish();
  } catch (...) {
    cuda::clean_up_on(device().ordinal(), [this] {
      static_cast<void>(cudaGetLastError());
      if (has_open_ticket_) end_ticket({});  // It was used, so the sequence must move on.
    });
    throw;
  }
  return recording;
}

ledger::Layout Launcher::run_eagerly() {
  Recording recording = run_on_tickets(ledger::Reuse::eager);
  count_iteration(recording.segments);
  last_used_.assign(recording.footprint.used.begin(), recording.footprint.used.end());
  uses_arena_ = recording.footprint.layout.placement.bytes > 0;
  return std::move(recording.footprint.layout);
}

void Launcher::deliver() {
  require_inputs();
  begin_ticket();
  end_ticket({});
}

void Launcher::rehearse() { run_on_tickets(ledger::Reuse::never); }

Recording Launcher::capture(const ledger::Layout* plan, plan::Order order) {
  require_no_earlier_error();
  if (!captured_chunks_) {
    std::uint64_t chunks = 0;
    for (const auto& known : known_inputs_) {
      if (const auto input = known.lock()) chunks += input->chunks();
    }
    captured_chunks_ = std::max(chunks, exchange().posted_chunks());
  }
  const std::uint64_t chunks = *captured_chunks_;
  const auto body = make_body(ledger::Reuse::captured, plan);
  const Declarations* declared =
      order != plan::Order::as_written ? &body->collect_declarations() : nullptr;
  Recording recording;
  std::optional<cuda::Capture> capture;
  const auto begin_graph = [&] {
    capture.emplace(device().stream());
    enqueue_begin(chunks);
  };
  const auto end_graph = [&]() -> Segment& {
    Segment& segment = end_segment(*body, recording);
    exchange().enqueue_end(segment.outputs);
    segment.graph = capture->finish();  // NOLINT(bugprone-unchecked-optional-access): it began.
    body->order_reuse(segment.graph.get());
    if (declared != nullptr) {
      reorder(segment.graph.get(), *declared, order, setup_.options.reordering.early_starts);
    }
    return segment;
  };

  begin_graph();
  const Body::Running running{*body};
  Pass pass{setup_, key_, *body, recording.annotations};
  pass.run([&](Interruption stop) {
    has_breaks_ = true;
    end_graph().then = std::move(stop);
    begin_graph();
    return Flow::proceed;
  });
  recording.is_empty = recording.segments.empty() && pass.position().nodes == 1;
  end_graph();
  recording.footprint = body->finish();
  recording.arena = device().pool().claim_arena(recording.footprint.layout.placement.bytes);
  checked_epoch_ = 0;  // This graph may reach memory that the last one did not.
  return recording;
}

void Launcher::launch(const Executable& executable, const Recording& recording,
                      const std::function<bool()>& counts) {
  require_inputs();
  require_memory(recording);
  std::size_t done = 0;
  for (const Segment& segment : recording.segments) {
    for (const auto& input : segment.inputs) input->require_ready();
    exchange().make_room(segment.outputs);
    deliveries_ = exchange().prepare(setup_.name, setup_.state);
    cuda::check(cudaGraphLaunch(executable[done++].get(), device().stream()), "launch the graph");
    try {
      if (counts && !counts()) return commit({});
    } catch (...) {
      commit({});
      throw;
    }
    commit(segment.outputs);
    setup_.progress = Progress::partial;
    const std::optional<Interruption>& then = segment.then;
    if (then && interrupt(*then) == Flow::skip_rest) break;
  }
  count_iteration(std::span{recording.segments}.first(done));
}

}  // namespace stepgraph::detail

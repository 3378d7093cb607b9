#include "step/launcher.hpp"

#include <algorithm>

#include "cuda/at_exit.hpp"
#include "cuda/graph.hpp"
#include "step/body_call.hpp"
#include "step/capture/reorder.hpp"

namespace stepgraph::detail {
namespace {

void run_unwatched(const std::function<void()>& work) {
  const record::Mute mute;
  const record::Allow wait{rules::Rule::host_sync};  // For stepgraph-check.
  work();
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

std::shared_ptr<BodyRun> Launcher::make_body(ledger::Reuse reuse, const ledger::Layout* plan,
                                             bool collects_declarations) {
  // In nodes, which take about 80 ns each. Recapture pays it at every iteration.
  const std::size_t barrier_budget = setup_.mode() == Mode::replay ? 4'000'000 : 4'000;
  // A warm-up's memory matters more than its speed.
  const std::size_t most_held_bytes =
      setup_.mode() == Mode::eager ? device().pool().device_bytes() / 16 : std::size_t{32} << 20U;
  BodyRun::Options options{.memory = {.reuse = reuse,
                                      .plan = plan,
                                      .expects_exposure = reuse == ledger::Reuse::eager && exposes_,
                                      .most_held_bytes = most_held_bytes,
                                      .barrier_budget = barrier_budget,
                                      .unwatched = run_unwatched},
                           .state = reinterpret_cast<const StepState*>(setup_.device_state.data()),
                           .collects_declarations = collects_declarations,
                           .collects_origins = setup_.is_profiling,
                           .on_collective = [this](const std::shared_ptr<cuda::Alarm>& group) {
                             setup_.ranks.add(std::static_pointer_cast<Participant>(group));
                           }};
  return std::make_shared<BodyRun>(device().shared_from_this(), std::move(options));
}

Segment& Launcher::end_segment(BodyRun& body, Recording& recording) {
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
  setup_.phase.reach(Progress::complete);
  ++setup_.state.iteration;
  for (const Segment& segment : segments) {
    for (const auto& input : segment.inputs) input->consume();
  }
}

Recording Launcher::run_on_tickets(ledger::Reuse reuse, CallWatch* watch) {
  std::vector<std::shared_ptr<Storage>> used;
  for (const auto& last : last_used_) {
    if (auto storage = last.lock()) used.push_back(std::move(storage));
  }
  require_memory(used, uses_arena_ ? 1 : 0);
  require_inputs();
  // Waiting for these now, and not after the body, leaves a missed deadline with nothing lost.
  for (const auto& last : last_outputs_) {
    if (const auto output = last.lock()) output->make_room();
  }
  exchange().prepare_for_body();
  const auto body = make_body(reuse, nullptr, false);
  Recording recording;
  exchange().begin_iteration();
  begin_ticket();
  setup_.phase.reach(Progress::partial);
  try {
    const BodyRun::Running running{*body};
    const auto finish_segment = [&] {
      const Segment& segment = end_segment(*body, recording);
      end_ticket(reuse == ledger::Reuse::never ? Exchange::Outputs{} : segment.outputs);
    };
    const auto on_break = [&](const Interruption& stop) {
      has_breaks_ = true;
      finish_segment();
      if (watch != nullptr) watch->begin_break();
      const Flow next = interrupt(stop);
      if (watch != nullptr) watch->end_break();
      if (next == Flow::proceed) begin_ticket();
      return next;
    };
    const Flow flow = BodyCall{setup_, key_, on_break}.run(*body);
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

ledger::Layout Launcher::run_eagerly(CallWatch* watch) {
  Recording recording = run_on_tickets(ledger::Reuse::eager, watch);
  count_iteration(recording.segments);
  last_used_.assign(recording.footprint.used.begin(), recording.footprint.used.end());
  last_outputs_.assign(recording.segments[0].outputs.begin(), recording.segments[0].outputs.end());
  last_events_ = recording.footprint.recorded_events;
  exposes_ = recording.footprint.layout.has_exposed;
  uses_arena_ = recording.footprint.layout.placement.bytes > 0;
  return std::move(recording.footprint.layout);
}

void Launcher::deliver() {
  require_inputs();
  begin_ticket();
  end_ticket({});
}

void Launcher::rehearse() { run_on_tickets(ledger::Reuse::never, nullptr); }

Recording Launcher::capture(const ledger::Layout* plan, plan::Order order) {
  require_no_earlier_error();
  if (setup_.mode() != Mode::recapture) {
    Recording recording = capture_body(plan, order != plan::Order::as_written);
    if (order != plan::Order::as_written) {
      recording.reordering =
          reorder(recording.graph(), order, setup_.options.reordering.early_starts);
    }
    return recording;
  }
  exchange().prepare_for_body();
  uploads_.begin(!has_launched_graph_, exchange().waiter());
  const cuda::AtExit stop_listening{[this] { uploads_.end(); }};
  Recording recording = capture_body(plan, false);
  uploads_.stage(recording, exchange());
  return recording;
}

Recording Launcher::capture_body(const ledger::Layout* plan, bool collects_declarations) {
  if (!captured_chunks_) {
    std::uint64_t chunks = 0;
    for (const auto& known : known_inputs_) {
      if (const auto input = known.lock()) chunks += input->chunks();
    }
    captured_chunks_ = std::max(chunks, exchange().posted_chunks());
  }
  const std::uint64_t chunks = *captured_chunks_;
  const auto body = make_body(ledger::Reuse::captured, plan, collects_declarations);
  Recording recording;
  std::optional<cuda::Capture> capture;
  cuda::Nodes at_start;
  const auto frontier = [this] { return cuda::capture_state(device().stream()).frontier; };
  const auto begin_graph = [&] {
    capture.emplace(device().stream());
    body->begin_segment();
    enqueue_begin(chunks);
    at_start = frontier();
  };
  const auto end_graph = [&]() -> Segment& {
    Segment& segment = end_segment(*body, recording);
    exchange().enqueue_end(segment.outputs);
    const cuda::Nodes at_end = frontier();
    segment.graph = capture->finish();  // NOLINT(bugprone-unchecked-optional-access): it began.
    segment.first = at_start.at(0);
    segment.last = at_end.at(0);
    return segment;
  };

  begin_graph();
  const BodyRun::Running running{*body};
  const auto on_break = [&](Interruption stop) {
    has_breaks_ = true;
    end_graph().then = std::move(stop);
    begin_graph();
    return Flow::proceed;
  };
  BodyCall{setup_, key_, on_break}.run(*body);
  body->join_forks();
  recording.is_empty = recording.segments.empty() && frontier() == at_start;
  end_graph();
  recording.footprint = body->finish();
  // A Break may have skipped the last iteration's later events.
  const auto [was, is] = std::ranges::mismatch(last_events_, recording.footprint.recorded_events);
  recording.records_other_events =
      was != last_events_.end() && is != recording.footprint.recorded_events.end();
  recording.needs_inspection = recording.footprint.notes.has_work_beside_branch;
  recording.arena = device().pool().claim_arena(recording.footprint.layout.placement.bytes);
  checked_epoch_ = 0;  // This graph may reach memory that the last one did not.
  return recording;
}

void Launcher::launch(const Executable& executable, const Recording& recording,
                      const std::function<bool()>& counts, const std::shared_ptr<Lap>& lap) {
  require_inputs();
  require_memory(recording);
  exchange().begin_iteration();
  has_launched_graph_ = true;
  std::size_t done = 0;
  for (const Segment& segment : recording.segments) {
    for (const auto& input : segment.inputs) input->require_ready();
    exchange().make_room(segment.outputs);
    deliveries_ = exchange().prepare(setup_.name, setup_.state, recording.ending, lap);
    cuda::check(cudaGraphLaunch(executable[done++].get(), device().stream()), "launch the graph");
    try {
      if (counts && !counts()) return commit({});
    } catch (...) {
      commit({});
      throw;
    }
    commit(segment.outputs);
    if (recording.reads_host_buffers) exchange().hold_host_buffers();
    setup_.phase.reach(Progress::partial);
    const std::optional<Interruption>& then = segment.then;
    if (then && interrupt(*then) == Flow::skip_rest) break;
  }
  count_iteration(std::span{recording.segments}.first(done));
}

}  // namespace stepgraph::detail

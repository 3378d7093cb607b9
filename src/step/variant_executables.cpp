// The part of a Variant that makes, launches and drops its executables.
#include "cuda/graph.hpp"
#include "step/capture/shortcuts.hpp"
#include "step/failure.hpp"
#include "step/range.hpp"
#include "step/variant.hpp"

namespace stepgraph::detail {

void Variant::install(Recording recording) {
  // A graph for replay has shortcuts that no capture has, so it cannot be updated from one.
  const bool may_update = !is_for_replay_ && executable_.size() == 1 && !recording.has_breaks() &&
                          !recording.has_branches();
  if (!may_update || !cuda::try_update(executable_[0].get(), recording.segments[0].graph.get())) {
    const auto began = Clock::now();
    executable_.clear();  // A failed update may have left it in part changed.
    contest_.reset();
    is_for_replay_ = mode() == Mode::replay;
    try {
      executable_ = is_for_replay_ ? instantiate_for_replay(recording, *setup_.exchange)
                                   : instantiate(recording, device().stream());
    } catch (...) {
      drop_graph();
      rethrow_from_capture();
    }
    ++setup_.stats.instantiations;
    setup_.stats.instantiate_seconds = seconds_since(began);
  }
  if (is_for_replay_ && writes_only_device_memory(recording, device().pool())) {
    recording.ending = Ending::unfenced;
  }
  recording_ = std::move(recording);
  phase_.set_has_graph(true);
}

// A hook may have built on the new edges. Ranks must launch graphs of one capture, so with a second
// capture they would have to wait for each other to agree on the winner.
void Variant::start_contest() {
  const StepOptions& options = setup_.options;
  if (!options.reordering.keeps_faster || live().reordering.empty() ||
      options.hooks.after_capture || allocates(live()) ||
      (live().has_branches() && !setup_.ranks.empty())) {
    return;
  }
  try {
    if (live().has_branches()) return capture_chain();
    const auto began = Clock::now();
    live().reordering.undo();
    // Memory may be short, and a graph with a device-updatable kernel has one executable at most.
    try {
      contest_ = std::make_unique<Contest>(instantiate_for_replay(live(), *setup_.exchange));
    } catch (const CudaError&) {  // NOLINT(bugprone-empty-catch): there is no race then.
    }
    live().reordering.apply();
    setup_.stats.instantiate_seconds += seconds_since(began);
  } catch (...) {
    drop_graph();
    if (current_is<CaptureError>()) throw;
    rethrow_from_capture();
  }
}

void Variant::capture_chain() {
  if (setup_.phase.progress() != Progress::none) return;  // Work escapes the body's captures.
  Recording chain = capture(&live().footprint.layout, plan::Order::as_written);
  plan::Graph model = validator_.prepare(chain);
  if (model.parents != live().graph().model.parents) return;
  model.scheduled = live().graph().model.scheduled;
  if (!validator_.compare(live().graph().model, model).empty()) return;
  Executable executable = instantiate_for_replay(chain, *setup_.exchange);
  contest_ = std::make_unique<Contest>(std::move(executable), std::move(chain));
}

void Variant::describe_order(StepStats& stats) const {
  stats.kept = live().reordering.empty() ? GraphOrder::chain : GraphOrder::reordered;
  if (!contest_) return;
  if (setup_.phase.standing() != StepPhase::Standing::running) contest_->collect(*setup_.exchange);
  contest_->describe(stats);
}

void Variant::replay_live() {
  if (!contest_) return replay(executable_, live());
  const Contest::Entry entry = contest_->enter(executable_, *setup_.exchange);
  replay(entry.executable, live(), entry.lap);
}

void Variant::replay(const Executable& executable, const Recording& recording,
                     const std::shared_ptr<Lap>& lap) {
  const NvtxRange range{"stepgraph replay"};
  const Hooks& hooks = setup_.options.hooks;
  if (hooks.before_replay) hooks.before_replay();
  launcher_.launch(executable, recording, {}, lap);
  phase_.count_replay();
  ++setup_.stats.replays;
  if (hooks.after_replay) hooks.after_replay();
}

void Variant::drop_graph() {
  executable_.clear();
  contest_.reset();
  recording_.reset();
  phase_.set_has_graph(false);
}

}  // namespace stepgraph::detail

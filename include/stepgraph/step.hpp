// One training iteration, run as one CUDA graph.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "stepgraph/context.hpp"
#include "stepgraph/frame.hpp"
#include "stepgraph/profile.hpp"
#include "stepgraph/validation.hpp"

namespace stepgraph {

/// How iterations run after warm-up. Each mode is right for more bodies than the one before it.
enum class Mode {
  replay,     ///< Capture once. The body's host code does not run again.
  recapture,  ///< Capture at every iteration, and update the graph in place.
  eager       ///< No graph.
};

/// Callbacks around captures and replays. Any may be left empty. They are called outside the body,
/// on the thread that calls `run()`, and cannot run or reset their own Step.
struct Hooks {
  /// Before every capture, those of audits and of `verify()` included.
  std::function<void()> before_capture;
  /// After every such capture, with each segment's graph, before it is instantiated. It may change
  /// the graph. The Step keeps ownership.
  std::function<void(cudaGraph_t)> after_capture;
  /// Before every launch of the graph, the first included.
  std::function<void()> before_replay;
  /// After every such launch, which is then queued but may not have run.
  std::function<void()> after_replay;
};

/// Lets work that shares no memory run at the same time when a graph replays. See
/// docs/reordering.md.
struct Reordering {
  /// Takes the graph's edges from what launches and calls declare that they read and write, and
  /// trusts that. Whatever declares nothing keeps its place. Recapture mode never reorders.
  bool enabled = false;
  /// How much more the temporaries may take, so that reusing their memory holds up less work.
  std::size_t extra_bytes = std::size_t{8} << 20U;
  /// Whether kernels that take an EarlyStart do start early.
  bool early_starts = true;
  /// Times the reordered graph and the chain in the first replays, and goes on with the faster.
  bool keeps_faster = true;
};

/// The order in which a graph's nodes run.
enum class GraphOrder {
  chain,      ///< As the body wrote them.
  reordered,  ///< By their data.
  undecided   ///< Both take turns, until it is known which is faster.
};

/// How a Step runs. The Step takes a copy, so later changes have no effect.
struct StepOptions {
  /// In messages, and of the NVTX range around each iteration.
  std::string name = "step";
  /// How iterations run after warm-up. `STEPGRAPH_MODE` can move this toward eager, and never away
  /// from it.
  Mode mode = Mode::replay;
  /// Eager iterations before the first capture, in which libraries do their first-use work. Each
  /// variant has its own. With fewer than 3, validation has less to compare.
  int warm_up = 3;
  /// Of `Frame::random()`. By default, the number of steps that the Context made before this one.
  std::optional<std::uint64_t> seed;
  /// After a failed capture of which nothing ran: warn once, and run eagerly until `reset()`.
  bool fall_back_to_eager = false;
  /// How many variants keep their graphs; at least 1. The one that ran longest ago makes room.
  int max_variants = 16;
  /// Off by default, so a graph keeps the order of the body.
  Reordering reordering;
  /// On by default, so a hazard throws before any graph is launched.
  Validation validation;
  /// None by default.
  Hooks hooks;
  /// Is given the text of each of this Step's warnings. By default they go to standard error.
  std::function<void(const std::string&)> on_warning;
};

/// What `Step::stats()` reports. The counts cover all variants, and go on after `reset()`. The
/// members from `segments` on describe the graph of the variant that ran last, apart from the two
/// times of the latest capture and instantiation. A race is what `Reordering::keeps_faster` runs.
struct StepStats {
  /// Iterations that ran with no graph, those of warm-up included.
  std::int64_t eager_runs = 0;
  /// Captures, apart from those of audits, `verify()` and the chain of a race. A new graph may take
  /// two, if the first shows a better placement of its temporaries.
  std::int64_t captures = 0;
  /// Comparisons of a new capture with the graph: scheduled, asked for, or part of `profile()`.
  std::int64_t audits = 0;
  /// Executable graphs that were made, apart from the chain of a race. An update in place is none.
  std::int64_t instantiations = 0;
  std::int64_t replays = 0;  ///< Launches of the graph.
  /// Variants that were dropped to stay within `StepOptions::max_variants`.
  std::int64_t evictions = 0;
  std::size_t variants = 0;  ///< Those that are kept now.
  /// The graphs that one iteration launches: one, and one more for each Break. 0 with no graph.
  std::size_t segments = 0;
  /// In all segments, with the library's own first and last kernels.
  std::size_t nodes = 0;
  std::size_t longest_chain = 0;  ///< The most nodes in a row, even if the chain was kept.
  /// The host's time for the latest capture of any variant, which may have been an audit's.
  double capture_seconds = 0;
  /// The host's time for the latest instantiation of any variant, with that of a race's chain.
  double instantiate_seconds = 0;
  std::size_t arena_bytes = 0;        ///< What its temporaries take, as placed.
  std::size_t arena_bound_bytes = 0;  ///< The least that any placement of them could take.
  /// The order that replays use now.
  GraphOrder kept = GraphOrder::chain;
  /// `chain_seconds` and `reordered_seconds` are the median time of a replay on the GPU in each
  /// order, or 0 if the two were not timed.
  double chain_seconds = 0;
  double reordered_seconds = 0;
};

/// Runs a body once for each `run()`: eagerly at first, and then as a CUDA graph, which it checks
/// against the body. Any thread may call it, and calls take turns with those of its Context. Apart
/// from `mode()`, its functions throw UsageError inside a body. See docs/api.md.
class Step {
 public:
  /// Queues one iteration's work on the Frame. Replays do not call it, and audits call it at other
  /// times, so in replay mode it must do the same at each call and advance no host state.
  using Body = std::function<void(Frame&)>;

  /// Keeps `body` without calling it, so what the body refers to must outlive the Step's last use.
  /// Throws UsageError for an empty body, a wrong option or a wrong `STEPGRAPH_MODE`.
  Step(Context& context, Body body, const StepOptions& options = {});
  Step(Step&&) noexcept;
  Step& operator=(Step&&) noexcept;
  /// Waits for this step's iterations.
  ~Step();

  /// Queues exactly one iteration, in every phase, and does not wait for it. A replay waits only to
  /// keep the host at most 64 iterations ahead, or within a port's depth. Whatever it throws is an
  /// Error whose `progress()` says how much of the iteration reached the device. Each `key` has a
  /// graph of its own, which is warmed up and captured when it is first used.
  void run(const Key& key = {});
  /// Waits, drops the graphs, and clears a failure or a fallback. The next runs warm up and capture
  /// again. The iteration counter and the random state go on.
  void reset();

  /// Captures the body and compares it with each variant's graph now, as before a checkpoint. It
  /// runs no iteration, and does nothing unless a graph is being replayed. A difference is handled
  /// as `Validation::on_drift` says.
  void audit();
  /// Like `run()`, but does the iteration both eagerly and as a graph from the same state, waits,
  /// and compares all lasting and registered memory. If they differ, or if two captures in a row
  /// do, it puts the state back and throws VerifyError. The body's host code runs several times.
  /// `tolerance` is for floating types, as a fraction of each tensor's largest magnitude.
  /// It refuses a body with a Break.
  void verify(double tolerance = 0, const Key& key = {});
  /// Like `run()`, but audits, times every node of this replay, and waits. Throws before the
  /// graph's capture, outside replay mode, and for a body with a Break.
  Profile profile(const Key& key = {});

  /// The iteration counter and the seed, for a checkpoint. It counts the iterations that were
  /// queued, and does not wait for them.
  StepState state() const;
  /// Sets the iteration counter and the seed, so that random numbers go on as they would have from
  /// there. It takes effect at the next run, with no new capture.
  void restore(const StepState& state);

  /// The mode in force, which a fallback changes.
  Mode mode() const;
  /// Counts and sizes so far. It does not wait for the device.
  StepStats stats() const;
  /// Writes the last run's graph for Graphviz, and any later segments to `path.2` and so on. Throws
  /// before its capture.
  void write_dot(const std::string& path) const;
  /// Writes an SVG picture of where that graph's temporaries lie. Throws before its capture.
  void write_plan(const std::string& path) const;

 private:
  class Impl;

  Impl& impl() const;

  std::unique_ptr<Impl> impl_;
};

}  // namespace stepgraph

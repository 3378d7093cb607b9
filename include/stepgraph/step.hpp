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

/// Called outside the body, on the thread that calls `run()`.
struct Hooks {
  /// Around every capture, those of audits and of `verify()` included.
  std::function<void()> before_capture;
  /// For each segment's graph, before it is instantiated. The Step keeps ownership.
  std::function<void(cudaGraph_t)> after_capture;
  /// Around every launch of the graph, the first included. The launch does not wait.
  std::function<void()> before_replay;
  std::function<void()> after_replay;
};

/// Lets work that shares no memory run at the same time when a graph replays.
struct Reordering {
  /// It trusts what launches and calls declare. Whatever declares nothing keeps its place.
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

struct StepOptions {
  /// In messages, and of the NVTX range around each iteration.
  std::string name = "step";
  /// `STEPGRAPH_MODE` can move this toward eager, and never away from it.
  Mode mode = Mode::replay;
  /// Eager iterations before the first capture, in which libraries do their first-use work.
  int warm_up = 3;
  /// By default, the number of steps that the Context made before this one.
  std::optional<std::uint64_t> seed;
  /// After a failed capture of which nothing ran: warn once, and run eagerly until `reset()`.
  bool fall_back_to_eager = false;
  /// How many variants keep their graphs. The one that ran longest ago makes room.
  int max_variants = 16;
  Reordering reordering;
  Validation validation;
  Hooks hooks;
  /// By default, warnings go to standard error.
  std::function<void(const std::string&)> on_warning;
};

struct StepStats {
  std::int64_t eager_runs = 0;
  std::int64_t captures = 0;  ///< Apart from audits, `verify()` and the chain of a race.
  std::int64_t audits = 0;
  std::int64_t instantiations = 0;  ///< Apart from the chain of a race.
  std::int64_t replays = 0;         ///< Launches of the graph.
  std::int64_t evictions = 0;
  std::size_t variants = 0;  ///< Those that are kept now.
  /// The rest describes the graph of the variant that ran last.
  std::size_t segments = 0;
  std::size_t nodes = 0;
  std::size_t longest_chain = 0;  ///< The most nodes in a row, even if the chain was kept.
  double capture_seconds = 0;
  double instantiate_seconds = 0;
  std::size_t arena_bytes = 0;        ///< What its temporaries take, as placed.
  std::size_t arena_bound_bytes = 0;  ///< The least that any placement of them could take.
  GraphOrder kept = GraphOrder::chain;
  /// What a replay took on the GPU in each order, or 0 if the two were not timed.
  double chain_seconds = 0;
  double reordered_seconds = 0;
};

class Step {
 public:
  using Body = std::function<void(Frame&)>;

  Step(Context& context, Body body, const StepOptions& options = {});
  Step(Step&&) noexcept;
  Step& operator=(Step&&) noexcept;
  /// Waits for this step's iterations.
  ~Step();

  /// Queues exactly one iteration, in every phase, and does not wait for it. Whatever it throws is
  /// an Error whose `progress()` says how much of the iteration reached the device.
  /// Each `key` has a graph of its own, which is warmed up and captured when it is first used.
  void run(const Key& key = {});
  /// Waits, drops the graphs, and clears a failure or a fallback. The next runs warm up and capture
  /// again. The iteration counter and the random state go on.
  void reset();

  /// Captures the body and compares it with each variant's graph now, as before a checkpoint. It
  /// runs no iteration, and does nothing unless a graph is being replayed.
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

  StepState state() const;
  /// Takes effect at the next run, with no new capture.
  void restore(const StepState& state);

  /// The mode in force, which a fallback changes.
  Mode mode() const;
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

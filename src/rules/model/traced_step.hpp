// One step, eager or captured, as the rules see it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "rules/model/cuda_state.hpp"

namespace stepgraph::rules {

struct TracedStep {
  trace::Event begin;      ///< Its step_begin or capture_begin.
  std::uint64_t born = 0;  ///< Memory made at or after this event number was made by the step.
  /// Memory made from here to `born` is an input, which a capture may as well have made itself.
  std::uint64_t inputs_born = UINT64_MAX;
  std::uint64_t stream = trace::no_stream;
  std::vector<Call> calls;  ///< From every thread.
  bool complete = false;    ///< Its end was seen.
  bool inferred = false;    ///< Its bounds are a guess from the pattern of launches.
  bool failed = false;      ///< A capture that gave no graph.

  bool captured() const { return begin.kind == trace::Kind::capture_begin; }
  /// Whether `call` breaks this capture, or would break a capture of this eager step.
  /// `restricted` says that it does so only outside the relaxed capture mode.
  bool is_broken_by(const Call& call, bool restricted) const;
  /// The consequence of such a call, for a finding.
  std::string breakage() const;
};

/// Plays the step as a capture would: picks its stream unless that is known, follows forks and
/// joins from there, and sets the members of each Call that say where it belongs.
void follow_streams(TracedStep& step, const CudaState& cuda_state);

/// Sets Call::guard_is_certain for the reads of an eager step that follow the program's own
/// question whether a capture is open.
void mark_guarded_reads(TracedStep& step);

/// Clears Call::in_optimizer up to the end of a backward pass that an optimizer's closure runs.
void set_closures_apart(TracedStep& step);

/// Such as `kernel add(float*)`, `a copy of 64 bytes` or `cuStreamSynchronize`.
std::string describe(const trace::Event& call);

/// Whether CUDA gave `call` an error of its own, as opposed to one for a capture already lost.
inline bool was_refused(const trace::Event& call) {
  return call.hit_capture() && call.result != 901;
}

/// Whether `call` is a worker thread's download for Python code that stands waiting for it.
/// Runtimes such as JAX's read results this way, with no CUDA call that blocks.
bool is_awaited_download(const TracedStep& step, const Call& call);

/// Whether `call` is a callback, on a stream apart, by which a Python runtime learns that work is
/// done. Its worker threads issue these when they get to it, so one may fall in any step or none.
bool is_completion_callback(const TracedStep& step, const Call& call);

/// Whether the call comes from a framework's memory allocator. Those defer their event polling
/// while a capture is open, by state of their own that no CUDA call shows.
bool is_from_allocator(const trace::Event& call);

}  // namespace stepgraph::rules

// What a capture leaves behind.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cuda/edge_changes.hpp"
#include "memory/frame/body_run.hpp"
#include "record/graph_reader.hpp"
#include "step/interruption.hpp"
#include "tensor/ports/inbound.hpp"
#include "tensor/ports/outbound.hpp"

namespace stepgraph::detail {

/// The work up to a Break, or to the end of the body. It takes a ticket of its own.
struct Segment {
  cuda::Graph graph;
  /// The kernels that begin and end it.
  cudaGraphNode_t first = nullptr;
  cudaGraphNode_t last = nullptr;
  std::vector<std::shared_ptr<Inbound>> inputs;
  std::vector<std::shared_ptr<Outbound>> outputs;
  std::optional<Interruption> then;
};

/// A captured iteration, and everything that must outlive its graphs.
struct Recording {
  std::vector<Segment> segments;
  BodyRun::Footprint footprint;
  Pool::ArenaClaim arena;
  cuda::EdgeChanges reordering;  ///< What was done to its graphs after the capture.
  Ending ending = Ending::fenced;
  bool is_empty = false;              ///< The body itself added no node.
  bool records_other_events = false;  ///< Than the last eager iteration did.
  /// It uploads from pinned memory of the user's, in recapture mode.
  bool reads_host_buffers = false;
  /// It is known to have something that inspection will object to.
  bool needs_inspection = false;
  /// Reading takes as long as capturing, so it is done when the graph is first asked for.
  mutable std::optional<record::CapturedGraph> read;
  /// As in StepStats, and also measured when they are first asked for.
  mutable std::optional<plan::Extent> extent;
  mutable std::size_t arena_bound_bytes = 0;

  bool has_breaks() const { return segments.front().then.has_value(); }
  bool has_branches() const { return !footprint.notes.arm_captures.empty(); }

  record::CapturedGraph& graph() const {
    if (read) return *read;
    std::vector<record::SegmentToRead> parts;
    for (const Segment& segment : segments) {
      parts.push_back({segment.graph.get(), std::nullopt});
      if (segment.then) parts.back().then = segment.then->describe();
    }
    return read.emplace(record::read_capture(parts, footprint.notes));
  }
};

/// One for each segment.
using Executable = std::vector<cuda::GraphExec>;

inline Executable instantiate(const Recording& recording, cudaStream_t stream) {
  Executable executable;
  for (const Segment& segment : recording.segments) {
    executable.push_back(cuda::instantiate(segment.graph.get(), stream));
  }
  return executable;
}

}  // namespace stepgraph::detail

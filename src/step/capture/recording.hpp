// What a capture leaves behind.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cuda/graph.hpp"
#include "memory/frame/body_run.hpp"
#include "record/graph_reader.hpp"
#include "step/interruption.hpp"
#include "tensor/ports/inbound.hpp"
#include "tensor/ports/outbound.hpp"

namespace stepgraph::detail {

/// The work up to a Break, or to the end of the body. It takes a ticket of its own.
struct Segment {
  cuda::Graph graph;
  std::vector<std::shared_ptr<Inbound>> inputs;
  std::vector<std::shared_ptr<Outbound>> outputs;
  std::optional<Interruption> then;
};

/// As in StepStats.
struct Extent {
  std::size_t nodes = 0;
  std::size_t longest_chain = 0;
  std::size_t arena_bound_bytes = 0;
};

/// A captured iteration, and everything that must outlive its graphs.
struct Recording {
  std::vector<Segment> segments;
  Body::Footprint footprint;
  Pool::ArenaClaim arena;
  record::Annotations annotations;
  bool is_empty = false;  ///< The body itself added no node.
  /// Measured when it is first asked for, since that reads every node.
  mutable std::optional<Extent> extent;

  bool has_breaks() const { return segments.front().then.has_value(); }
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

#pragma once

#include <vector>

#include "step/capture/recording.hpp"
#include "step/profile.hpp"
#include "tensor/ports/exchange.hpp"

namespace stepgraph::detail {

/// Adds a kernel that notes the time after every node of a recording's one graph. An event would
/// take four times as long.
class Stopwatch {
 public:
  /// `recording` must outlive it.
  Stopwatch(const Recording& recording, Exchange& exchange);

  /// Once the graph has run, and `stream` is idle.
  Profile read(cudaStream_t stream, bool is_reordered);

 private:
  const plan::Graph& model_;
  std::vector<plan::Origin> origins_;
  std::shared_ptr<Storage> times_;  // In nanoseconds: each node's end, and then the start.
  std::vector<TimedNode> nodes_;
};

}  // namespace stepgraph::detail

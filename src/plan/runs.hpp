// The parts of a captured graph that may be reordered.
//
// A run is a longest stretch of declared nodes that one stream captured with no fork or join in
// between. Every other node is a run of its own. Only the order within a run ever changes: where
// one run came before another, all of it still does.
#pragma once

#include <cstddef>
#include <vector>

#include "plan/conflicts.hpp"

namespace stepgraph::plan {

/// For each node of a graph, the nodes that it waits for.
using Parents = std::vector<std::vector<std::size_t>>;

struct Work {
  Parents parents;  ///< As captured.
  /// For each node. One that writes nothing here is undeclared: it may use any memory.
  std::vector<std::vector<Touch>> touches;
};

using Run = std::vector<std::size_t>;

std::vector<Run> runs_of(const Work& work);

/// What each node of a run must follow, latest first. Nodes are numbered by their place in the run.
Parents needs_of(const Work& work, const Run& run);

/// The edges that join the runs: from each last node of one to each first node of the next.
/// `inside[i]` has the edges of run `i`, by place.
Parents edges_between(const Work& work, const std::vector<Run>& runs,
                      const std::vector<Parents>& inside);

}  // namespace stepgraph::plan

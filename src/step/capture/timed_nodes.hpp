#pragma once

#include <vector>

#include "step/capture/recording.hpp"
#include "step/profile.hpp"

namespace stepgraph::detail {

/// One for each node of a recording's graph.
std::vector<plan::Origin> origins_of(const Recording& recording);

/// The nodes that a profile times, which are those outside arms, with no times yet.
std::vector<TimedNode> nodes_to_time(const plan::Graph& graph,
                                     const std::vector<plan::Origin>& origins);

}  // namespace stepgraph::detail

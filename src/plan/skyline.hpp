#pragma once

#include "plan/placement.hpp"

namespace stepgraph::plan {

/// One pass of best-fit strip packing. It takes the lowest stretch of the skyline over time, and
/// puts on it the block of highest priority whose lifetime lies within that stretch. Where none
/// does, the stretch is raised to its lower neighbour.
Placement stack_on_skyline(std::span<const Lifetime> blocks, std::span<const double> priorities);

}  // namespace stepgraph::plan

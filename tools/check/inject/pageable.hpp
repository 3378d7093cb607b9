// Learns whether the pageable memory that a graph copies outlives the graph.
#pragma once

#include <cstdint>
#include <vector>

namespace stepgraph::check {

/// Returns false if no more addresses can be followed.
bool follow_pageable(std::uint64_t address);

/// The followed addresses that have since been freed or unmapped, or whose stack frame has ended.
std::vector<std::uint64_t> take_dead_pageable();

}  // namespace stepgraph::check

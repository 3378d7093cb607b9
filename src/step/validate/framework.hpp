// Validation for a step that a framework runs and captures, with an allocator of its own.
//
// The framework's side sees its own operators exactly, with their values and tensors. What it
// cannot see is judged here: launches that bypass it, such as Triton's and an extension's.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "plan/graph.hpp"
#include "rules/report/finding.hpp"

namespace stepgraph::detail {

/// Whether it is a launch that bypasses the framework. This goes by the kernel's name alone, since
/// every launch from Python passes through some library.
bool is_own_launch(const trace::Event& event);

/// From watched eager iterations: work that a capture would miss, and values that change in the
/// launches that bypass the framework.
std::vector<rules::Finding> judge_beside_framework(std::span<const trace::Event> events);

/// Removes from `graph` what differs between two sound captures: every address, since temporaries
/// move, and the arguments of library kernels, which hold garbage. Returns the addresses that the
/// other kernels had, sorted.
std::vector<std::uint64_t> strip_addresses(plan::Graph& graph,
                                           const std::function<bool(std::uint64_t)>& is_address);

}  // namespace stepgraph::detail

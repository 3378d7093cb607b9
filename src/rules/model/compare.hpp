// Compares two lists of operations that should be the same, such as two captures of one body.
#pragma once

#include <span>
#include <vector>

#include "rules/report/finding.hpp"
#include "trace/event.hpp"

namespace stepgraph::rules {

struct AddressRange {
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
};

/// Gives changing-work, frozen-value and changing-address findings, by the evidence that the rules
/// use: padding and garbage in by-value structs give nothing, and what is unclear gives a note.
///
/// - List each graph's operations in a stable order, such as that of capture. They are paired by
///   position, provided that their kinds and kernels agree.
/// - Make kernels with trace::make_kernel. A Kernel that a Watch has given you also has the members
///   of its structs where there is debug info, and is better evidence. Give one kernel the same
///   `handle` in both lists, or 0.
/// - `memory` holds the allocations that arguments may point into. Every move of a pointer within
///   them counts, since a graph's temporaries stay put. Other pointers count if their type says so.
/// - A finding has the stack of its operation in `after`, or in `before` if it is gone.
std::vector<Finding> compare_operations(std::span<const trace::Operation> before,
                                        std::span<const trace::Operation> after,
                                        std::span<const AddressRange> memory = {});

}  // namespace stepgraph::rules

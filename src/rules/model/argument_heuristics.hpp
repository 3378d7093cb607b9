// Tells real values from garbage in the bytes of a struct whose members are unknown.
//
// A struct that is passed by value takes its padding and its unused array slots along, and those
// hold whatever was on the stack: mostly host addresses, whole or partly overwritten. A value that
// a program computes looks different: a run of floats of like magnitude, or of small integers.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "rules/model/cuda_state.hpp"

namespace stepgraph::rules {

/// What successive values of one 4-byte or 8-byte place look like.
enum class Reading : std::uint8_t {
  garbage,  ///< Addresses, pieces of them, or a fill pattern.
  noise,    ///< Nothing recognisable. It may be a seed or a hash.
  integer,
  floating,
};

using Values = std::span<const std::uint64_t>;

Reading read_values(Values values, std::uint32_t size);

/// Whether the values are like literals, such as 0.35, and not mere round bit patterns.
bool are_short_decimals(Values values, std::uint32_t size);

/// Whether there are several values and most come only once. Leftovers cycle among a few.
bool keep_changing(Values values);

/// Whether `word` lies where Linux puts stacks, heaps and mappings.
bool looks_like_address(std::uint64_t word);

/// The field of the launched kernel that holds the byte at `offset`, or null.
const trace::Field* field_at(const Call& call, std::uint32_t offset);

/// Whether `field` holds a host address within `reach` bytes of `offset`. A kernel has no use for
/// one, so bytes near it were probably never set.
bool has_garbage_near(const Call& call, const trace::Field& field, std::uint32_t offset,
                      std::uint32_t reach);

bool may_hold_garbage(const Call& call, const trace::Field& field);

/// Whether the byte at `offset` is known to lie in a table of sizes and strides. PyTorch's strided
/// kernels begin their functor with one for 25 axes, and leave the rows of the others unset.
bool is_in_stride_table(const Call& call, const trace::Field& field, std::uint32_t offset);

/// Whether the kernel is the program's own. Libraries pass roomy structs that they never clear.
bool is_own_kernel(const Call& call);

/// Whether the stack shows that the program's executable is.
bool is_position_independent(const Call& call);

/// Whether `pointer` may be a leftover in an unused part of a struct.
bool may_be_stale(const Call& call, const Pointer& pointer);

/// Such as `0.1, 0.2, 0.3, ...`.
std::string show_values(Values values, std::uint32_t size, Reading as);

/// Such as `argument 3 (update.rate)`, or `the source`.
std::string describe_argument(const Call& call, std::uint32_t offset);

}  // namespace stepgraph::rules

// Every number on which a verdict depends, with its reason. The last group only bounds memory.
#pragma once

#include <cstddef>
#include <cstdint>

namespace stepgraph::rules::threshold {

// What a step is.

/// Three repeats are as likely to be a model's layers, and leave no two steps after first use.
constexpr std::size_t loop_iterations = 4;
/// Periods that are compared. A prime, so as not to fall in step with logging.
constexpr std::size_t sampled_periods = 23;
/// A call belongs to the loop if this share of them have it, which leaves room for odd steps.
constexpr double regular_share = 2.0 / 3;
/// Two runs of one step share at least this much of their data. Two layers share far less.
constexpr double same_data_share = 0.5;
/// With less of the loop's kernels inside guessed steps, more was left out than was judged.
constexpr double least_covered_share = 0.5;
/// Beyond this offset a launch's arguments are mostly unset, and would link unrelated calls.
constexpr std::size_t linking_argument_bytes = 1024;

/// Votes for the stream on which a capture of an eager step would begin. A stream with all of the
/// work wins; age outweighs being both first and last, since helpers are made after the main
/// stream.
constexpr double vote_for_work = 2;
constexpr double vote_for_oldest = 1.2;
constexpr double vote_for_first = 0.6;
constexpr double vote_for_last = 0.5;

// What a change means.

/// Sizes that change at this many lines at once have one cause. Two may be two mistakes.
constexpr std::size_t reshaped_places = 3;
/// A pointer that may be a leftover counts after this many moves, which leftovers do not keep up.
constexpr std::uint64_t carried_moves = 3;
/// Three equal strides between this many addresses are a walk, which a pool does not produce.
constexpr std::size_t walk_addresses = 4;
/// One replay that passes over a new input may be a prefetch. The second is not.
constexpr int ignored_inputs = 2;
/// The first replay repeats what was captured, and so cannot be stale.
constexpr std::uint64_t stale_launches = 2;

// The bytes of a struct whose members are unknown.

/// Linux maps no program below this, so smaller numbers are no addresses.
constexpr std::uint64_t lowest_program_address = 1 << 22;
/// Rates, scales and counts lie in this range and spread. The bits of addresses and hashes rarely
/// do.
constexpr double least_float = 1e-20;
constexpr double most_float = 1e12;
constexpr double float_spread = 1e7;
/// Numbers as people type them.
constexpr double least_literal = 1e-9;
constexpr double most_literal = 1e4;
constexpr int literal_digits = 3;
/// A struct of this size has arrays, and rarely fills them.
constexpr std::uint32_t roomy_struct_bytes = 256;
/// One of this size has no room for them.
constexpr std::uint32_t small_struct_bytes = 64;
/// A functor's own members lie in its last bytes, after its arrays.
constexpr std::uint32_t functor_bytes = 1024;
constexpr std::uint32_t functor_tail_bytes = 24;
/// Unset bytes come in runs, so a host address this near makes a pointer doubtful.
constexpr std::uint32_t garbage_reach = 32;
/// A counter or an offset grows by less in a step, and an address that wanders by more.
constexpr std::uint64_t longest_stride = 1 << 24;

// Bounds on memory. Reaching the first gives exit status 2.

constexpr std::size_t calls_in_step = 500'000;
/// The latest eager operations, in which a capture's warm-up is sought: two runs of some 20,000.
constexpr std::size_t warm_up_bytes = 64 << 20;
/// Calls in which a loop is sought.
constexpr std::size_t window_calls = 60'000;
/// Further names of steps share one history.
constexpr std::size_t step_names = 256;
/// Values that are remembered of one changing word.
constexpr std::size_t remembered_values = 12;

}  // namespace stepgraph::rules::threshold

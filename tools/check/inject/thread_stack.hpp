// The calling thread's own stack.
#pragma once

#include <cstdint>

namespace stepgraph::check {

/// Shallow covers a framework's own frames, and deep also those of the libraries below it.
enum class Depth : std::uint8_t { shallow, deep };

/// Structs that are passed by value pick up what lies on the unused stack. An old rate or pointer
/// would otherwise turn up there, and pass for an argument. Returns false on a coroutine's stack,
/// or one with no room to spare.
bool clear_unused_stack(Depth depth);

bool is_on_own_stack(std::uint64_t address);

/// A fingerprint of the calls that led to the frame which holds `address`. It stays the same for as
/// long as that frame lives.
std::uint64_t callers_above(std::uint64_t address);

}  // namespace stepgraph::check

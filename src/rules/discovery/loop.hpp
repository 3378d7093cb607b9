// Finds a program's main loop in a stretch of its calls.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <unordered_map>

#include "trace/event.hpp"

namespace stepgraph::rules {

/// Names a call by what it does and where the user's code makes it.
using Token = std::uint64_t;

/// Nothing for an event that is no part of a step's pattern.
std::optional<Token> token_of(const trace::Event& event);

/// A step starts with `first`, holds `anchor` once, and ends when `last` has come
/// `lasts_after_anchor` more times.
struct Loop {
  Token first = 0;
  Token anchor = 0;
  Token last = 0;
  std::size_t lasts_after_anchor = 0;
  std::size_t variety = 0;  ///< How many different tokens recur in every step.
  std::size_t operations = 0;
  trace::StackPtr first_stack;
  trace::StackPtr last_stack;
  bool repeats_its_data = false;  ///< As steps do, and a loop over tensors or layers does not.
};

/// The most varied loop in `calls`, all of which have tokens. It is an outer one where that adds an
/// update to its inner iterations, but not where it only adds logging or evaluation. `first_seen`
/// orders tokens by their first appearance in the whole run, which shows where the loop was
/// entered.
std::optional<Loop> find_loop(std::span<const trace::Event* const> calls,
                              const std::unordered_map<Token, std::size_t>& first_seen);

}  // namespace stepgraph::rules

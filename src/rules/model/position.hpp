// Where in the source one call lies relative to another.
#pragma once

#include <cstddef>
#include <vector>

#include "trace/event.hpp"

namespace stepgraph::rules {

/// A call's Python frames, or else the user's own, outermost first.
using Position = std::vector<const trace::StackFrame*>;
Position position_of(const trace::Event& call);

struct Relation {
  std::size_t shared = 0;  ///< The outer frames that are at the same line in both.
  /// In the next frame the second call is at a later line (1) or an earlier one (-1). 0 if they go
  /// on in different functions, or one has no more frames.
  int order = 0;
};
Relation relate(const Position& first, const Position& second);

}  // namespace stepgraph::rules

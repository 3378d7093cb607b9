// What holds a critical path together, as a Profile says it. Nothing here calls CUDA.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "plan/holds.hpp"
#include "stepgraph/profile.hpp"

namespace stepgraph::detail {

struct PathNode {
  std::size_t node = 0;  ///< Its number in the graph.
  Profile::Place place;
  double seconds = 0;
};

/// `path` has the body's nodes on the critical path, first to last.
std::vector<Profile::Hold> holds_along(std::span<const PathNode> path, const plan::Holds& holds);

std::string holds_text(std::span<const Profile::Hold> holds);

}  // namespace stepgraph::detail

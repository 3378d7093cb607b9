// Times in, a Profile out. Nothing here calls CUDA.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "plan/holds.hpp"
#include "stepgraph/profile.hpp"

namespace stepgraph::detail {

struct TimedNode {
  std::string kernel;
  std::string section;
  std::vector<std::size_t> parents;
  double end = 0;        ///< In seconds from the step's start.
  std::size_t node = 0;  ///< Its number in the graph.
  std::string source{};
  bool is_in_body = true;  ///< False for the kernels that begin and end every iteration.
};

/// `holds` is null unless the graph was reordered.
Profile summarize(std::span<const TimedNode> nodes, const plan::Holds* holds = nullptr);

}  // namespace stepgraph::detail

// Times in, a Profile out. Nothing here calls CUDA.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "stepgraph/profile.hpp"

namespace stepgraph::detail {

struct TimedNode {
  std::string kernel;
  std::string section;
  std::vector<std::size_t> parents;
  double end = 0;  ///< In seconds from the step's start.
};

Profile summarize(std::span<const TimedNode> nodes);

}  // namespace stepgraph::detail

#pragma once

#include <string>

#include "plan/placement.hpp"

namespace stepgraph::plan {

/// An SVG picture of a placement: offset against time, with a name for each block.
std::string draw(const std::string& title, std::span<const Lifetime> blocks,
                 const Placement& placement, std::span<const std::string> names);

}  // namespace stepgraph::plan

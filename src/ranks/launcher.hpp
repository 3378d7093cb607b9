// What launchers say about a job, in the environment.
#pragma once

#include <functional>

#include "stepgraph/world.hpp"

namespace stepgraph::ranks {

/// `get` is as `std::getenv`.
World read_world(const std::function<const char*(const char*)>& get);

/// The device of `world` on a machine that shows it `visible` of them.
int choose_device(const World& world, int visible);

}  // namespace stepgraph::ranks

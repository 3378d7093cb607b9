// What launchers say about a job, in the environment.
#pragma once

#include <functional>

#include "ranks/environment.hpp"
#include "stepgraph/world.hpp"

namespace stepgraph::ranks {

/// `get` is as `std::getenv`.
World read_world(const std::function<const char*(const char*)>& get);

/// Whether this process is rank 0 of its launcher, or has none.
bool is_first_of_launcher(const Environment& environment);

/// The device of `world` on a machine that shows it `visible` of them.
int choose_device(const World& world, int visible);

}  // namespace stepgraph::ranks

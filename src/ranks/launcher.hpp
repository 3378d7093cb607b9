// What launchers say about a job, in the environment.
#pragma once

#include "ranks/job_name.hpp"
#include "stepgraph/world.hpp"

namespace stepgraph::ranks {

World read_world(const Environment::Lookup& get,
                 const FindAncestors& find_ancestors = read_ancestors);

/// Whether this process is rank 0 of its launcher, or has none.
bool is_first_of_launcher(const Environment& environment);

/// The device of `world` on a machine that shows it `visible` of them.
int choose_device(const World& world, int visible);

}  // namespace stepgraph::ranks

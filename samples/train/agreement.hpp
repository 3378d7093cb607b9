// What the ranks of a job must have in common, and how a difference is told.
#pragma once

#include <string>
#include <vector>

#include "corpus.hpp"
#include "options.hpp"
#include "restart/state.hpp"

namespace train {

/// A line "name=value" for all that decides the results or the size of a collective. It has no
/// path, since those may differ between machines, and it fits `Communicator::gather`.
std::string describe_start(const Options& options, const Corpus& corpus, const Checkpoint& start);

/// Takes such lines from each rank. Throws, with those that differ, unless the ranks that are a
/// multiple of `stride` apart have the same.
void require_agreement(const std::vector<std::string>& statements, int stride = 1);

}  // namespace train

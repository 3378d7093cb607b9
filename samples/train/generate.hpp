#pragma once

#include <vector>

#include "gpt.hpp"
#include "options.hpp"

namespace train {

/// Returns `ids`, of which there is at least one, and then `options.sample_tokens` more, each
/// below `vocabulary`.
std::vector<int> generate(sg::Context& gpu, Gpt& model, const Options& options, int vocabulary,
                          std::vector<int> ids);

}  // namespace train

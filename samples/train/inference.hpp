#pragma once

#include <stepgraph/stepgraph.hpp>

#include "options.hpp"

namespace train {

/// All that `--load` does: exports, evaluates and samples, as the flags ask. An export alone never
/// touches a GPU, or calls `context_options`. Returns the exit code.
int run_inference(const Options& options,
                  stepgraph::ContextOptions (*context_options)(const Options&));

}  // namespace train

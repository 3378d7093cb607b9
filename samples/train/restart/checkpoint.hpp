// The checkpoint format, which docs/checkpoints.md specifies. Every released version of it must
// stay readable.
#pragma once

#include <string>
#include <vector>

#include "data/record.hpp"
#include "options.hpp"
#include "restart/locked_file.hpp"
#include "restart/safetensors.hpp"
#include "restart/state.hpp"

namespace train {

/// What a checkpoint records about the run that wrote it.
struct RunDescription {
  RunDescription(const Options& options, const Corpus& corpus);

  Config config;
  Metadata identity;  ///< Must be the same to resume.
  Metadata recipe;    ///< May change.
  DataRecord data;
};

/// Throws, and leaves the file alone, if a number in the model is not finite.
void write_checkpoint(LockedFile& file, const RunDescription& run, const Checkpoint& checkpoint);

struct Resumed {
  Checkpoint checkpoint;
  std::vector<std::string> changes;  ///< One for each part of the recipe that differs.
};

/// Throws, naming the file and the cause, if it is damaged or belongs to another run.
Resumed read_checkpoint(const std::string& path, const RunDescription& run);

}  // namespace train

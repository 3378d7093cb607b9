// What a checkpoint records about shards, their order and validation files.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "corpus.hpp"

namespace train {

/// Metadata. A key is left out where it has its value for a single file with default flags, which
/// is also what it means in a checkpoint that lacks it.
using DataRecord = std::map<std::string, std::string>;

DataRecord record_data(const Corpus& corpus);

struct DataChanges {
  std::vector<std::string> refusals;  ///< The checkpoint belongs to another run.
  std::vector<std::string> notes;
  bool validates_anew = false;  ///< Earlier validation losses cannot be compared with later ones.
};

/// `stored` is all of a checkpoint's metadata. `sequences_per_step` is the present number.
DataChanges compare_data(const DataRecord& stored, const DataRecord& now,
                         const std::string& sequences_per_step);

}  // namespace train

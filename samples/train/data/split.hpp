// Which files train, and which validate.
#pragma once

#include <string>
#include <vector>

#include "data/data_options.hpp"

namespace train {

struct Split {
  std::vector<std::string> training;    ///< At least one, and none that validates.
  std::vector<std::string> validation;  ///< If none, the end of the training files is held out.
  std::vector<std::string> unused;
};

/// Among several files, one that is named for validation or testing never trains. Throws if a file
/// is given twice, or none is left to train on.
Split split_files(const DataOptions& options);

/// Whether the file's own name marks it for validation or testing.
bool is_named_as_held_out(const std::string& path);

}  // namespace train

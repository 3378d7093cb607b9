// A slip on the command line must not let an output replace an input or another output.
#pragma once

#include <optional>
#include <string>

#include "options.hpp"

namespace train {

/// A message that names two flags and the file that they share, if there are such.
std::optional<std::string> find_file_clash(const Options& options);

}  // namespace train

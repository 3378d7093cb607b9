// From the names on a command line to files.
#pragma once

#include <string>
#include <vector>

#include "data/data_options.hpp"

namespace train {

struct FileList {
  /// Sorted by path, so that a folder, a glob and any shell's expansion of it agree.
  std::vector<std::string> shards;
  std::vector<std::string> others;  ///< What else the folders hold, except hidden files.
  std::vector<std::string> lists;   ///< The files that were named with `@`.
};

/// Each name is a file, a folder, a glob, or `@` and a file with one of those on each line. Throws
/// for a folder, glob or list that gives no file. A plain name is passed on, even if it is missing.
FileList list_files(const std::vector<std::string>& names, Format format);

/// A list's lines, as paths from its own folder, without blank ones and those that start with `#`.
std::vector<std::string> names_in_list(const std::string& path);

std::string lower_case(std::string text);
/// In lower case, with its dot.
std::string extension_of(const std::string& path);
bool has_token_extension(const std::string& path);

/// "a.bin", or "a.bin and 2 more". There must be at least one.
std::string name_some(const std::vector<std::string>& paths);

}  // namespace train

// Every parser of the project behind one call, for fuzzing.
#pragma once

#include <string>
#include <string_view>
#include <vector>

struct Parser {
  std::string_view name;
  void (*parse)(const std::string& bytes);
  std::string example;  ///< Which it accepts.

  /// False if it refuses them with an error of the project's own. Anything else escapes.
  bool accepts(const std::string& bytes) const;
};

const std::vector<Parser>& parsers();

// Parts of `parsers`.
std::vector<Parser> rank_parsers();
std::vector<Parser> restart_parsers();

/// The path of a file in memory, which the next call overwrites.
std::string as_file(const std::string& bytes);

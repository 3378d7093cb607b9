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

#include "step/mode.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "stepgraph/error.hpp"

namespace stepgraph::detail {

Mode effective_mode(Mode chosen, const char* variable) {
  std::string word;
  for (const unsigned char c : std::string_view{variable != nullptr ? variable : ""}) {
    if (std::isspace(c) == 0) word += static_cast<char>(std::tolower(c));
  }
  if (word.empty() || word == "replay") return chosen;
  if (word == "recapture") return std::max(chosen, Mode::recapture);
  if (word == "eager") return Mode::eager;
  throw UsageError{
      fmt::format("STEPGRAPH_MODE is '{}'; it must be replay, recapture or eager", variable)};
}

}  // namespace stepgraph::detail

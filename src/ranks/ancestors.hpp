// The processes that started this one. Some launchers name their job nowhere else.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace stepgraph::ranks {

struct Ancestor {
  std::string id;  ///< Its process id and start time, so containers' processes differ too.
  std::vector<std::string> arguments;
  /// `NAME=VALUE`, as it was started. Nothing if this process may not read them.
  std::optional<std::vector<std::string>> variables;
};

/// The parent first, and as far as /proc shows them.
std::vector<Ancestor> read_ancestors();

}  // namespace stepgraph::ranks

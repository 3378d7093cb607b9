#pragma once

#include <string>
#include <string_view>

namespace stepgraph::ledger {

/// Leaves `path` with its old contents or all of the new, whatever goes wrong. Throws Error.
void write_atomically(const std::string& path, std::string_view contents);

}  // namespace stepgraph::ledger

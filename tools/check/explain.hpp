#pragma once

#include <string>
#include <string_view>

namespace stepgraph::check {

/// The rule's section of docs/rules.md. For an unknown rule it throws, and lists the known ones.
std::string explain(std::string_view rule);

}  // namespace stepgraph::check

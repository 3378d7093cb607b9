#include "explain.hpp"

#include <fmt/format.h>

#include <stdexcept>

#include "rules/report/report.hpp"

namespace stepgraph::check {

std::string explain(std::string_view rule) {
  constexpr std::string_view manual =
#include "rules_manual.inc"
      ;
  const std::size_t begin = manual.find(fmt::format("\n## {}\n", rule));
  if (!rules::parse_rule(rule) || begin == manual.npos) {
    throw std::runtime_error{fmt::format("there is no rule `{}`. The rules are: {}",
                                         rules::printable(rule), fmt::join(rules::rule_ids, ", "))};
  }
  const std::string_view rest = manual.substr(begin + 4);
  return std::string{rest.substr(0, rest.find("\n## "))};
}

}  // namespace stepgraph::check

// Findings that a project has decided to live with. docs/checker.md gives the file's format.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "rules/report/report.hpp"

namespace stepgraph::rules {

class Suppressions {
 public:
  /// Adds a file's entries. Throws std::runtime_error, with `name` and the line, if one is
  /// malformed.
  void read(const std::string& text, const std::string& name);
  /// Removes the findings that match, and lists the entries that matched none.
  void apply(Report& report) const;

 private:
  struct Entry {
    std::optional<Rule> rule;
    std::string glob;
    bool names_function = false;
    std::uint32_t line = 0;
    std::string origin;
    std::uint64_t offset = 0;  ///< In a module that has no lines.

    bool matches(const Finding& finding) const;
  };

  std::vector<Entry> entries_;
};

}  // namespace stepgraph::rules

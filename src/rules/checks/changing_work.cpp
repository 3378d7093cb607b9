#include <fmt/format.h>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {

void check_changing_work(const Comparison& comparison, Findings& findings) {
  const auto report = [&](const std::vector<const Call*>& calls, std::string_view how) {
    for (const Call* call : calls) {
      findings.add(*call,
                   {Rule::changing_work, Level::error, fmt::format("{} {}", describe(*call), how),
                    "every replay would repeat exactly the step that was captured",
                    "issue the same work in every step and let a value in device memory "
                    "switch it off, or keep one graph for each variant"});
    }
  };
  report(comparison.added, "runs in some steps and not in others");
  report(comparison.removed, "runs in some steps and not in others");
  // When a loop's length changes, its operations pair up out of order as well.
  if (comparison.added.empty() && comparison.removed.empty()) {
    report(comparison.reordered, "changes its place in the step");
  }
}

}  // namespace stepgraph::rules

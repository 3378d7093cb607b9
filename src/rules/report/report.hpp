// The outcome of judging a trace, and its three renderings.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rules/report/finding.hpp"

namespace stepgraph::rules {

struct NotJudged {
  std::vector<Rule> rules;  ///< Empty: all of them.
  std::string reason;

  bool operator==(const NotJudged&) const = default;
};

struct ProcessSummary {
  int rank = 0;
  std::string step;  ///< What was taken as a step.
  std::uint64_t steps = 0;
  std::uint64_t eager_steps = 0;
  std::uint64_t checked_eager_steps = 0;
  std::uint64_t captures = 0;
  std::uint64_t replays = 0;
  std::vector<NotJudged> not_judged;
  std::optional<double> covered_share{};  ///< Of the loop's kernels, those inside eager steps.

  bool operator==(const ProcessSummary&) const = default;
};

struct Report {
  std::vector<Finding> findings;  ///< Errors first.
  std::vector<ProcessSummary> processes;
  bool checked = false;               ///< At least one step or capture was judged.
  std::vector<std::string> problems;  ///< Why a process could not be recorded or judged whole.
  std::string failure;                ///< How the program failed, if it did.
  std::uint64_t suppressed = 0;
  std::vector<std::string> stale_suppressions;

  /// Leaves out repeats, and all after the first few.
  void add_problem(std::string problem);
  std::size_t count(Level level) const;
  /// 0: steps were checked and have no error. 1: errors. 2: nothing, or not all, could be checked.
  int exit_code() const;
};

/// In a compiler's style, with the source line where its file can be read. Control characters in
/// names are escaped.
std::string render_findings(std::span<const Finding> findings);

/// The findings, then what was checked.
std::string render_text(const Report& report);
std::string render_json(const Report& report);
/// `manual` gives a rule's section of docs/rules.md.
std::string render_sarif(const Report& report, std::string_view tool_version,
                         std::string (*manual)(std::string_view rule));

/// Such as `train.cu:88 in update()`, or `libmodel.so+0x1f40 in update()`.
std::string describe_place(const trace::StackFrame* frame);

/// The start of the frame's line, without its indentation. Empty if its file cannot be read.
std::string source_line(const trace::StackFrame& frame);

/// Replaces control characters and invalid UTF-8 with escapes such as `\x1b`.
std::string printable(std::string_view text);

}  // namespace stepgraph::rules

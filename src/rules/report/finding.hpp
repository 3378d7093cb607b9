// What the rules produce.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "rules/rule.hpp"
#include "trace/event.hpp"

namespace stepgraph::rules {

/// An error is certain. A note is not, and does not fail a run.
enum class Level : std::uint8_t { error, note };

constexpr std::string_view name(Level level) { return level == Level::error ? "error" : "note"; }
constexpr Level error_if(bool sure) { return sure ? Level::error : Level::note; }

struct Finding {
  Rule rule = Rule::host_sync;
  Level level = Level::error;
  std::string message;      ///< What the step does.
  std::string consequence;  ///< What was seen, and what a capture or replay would do.
  std::string help;         ///< The fix.
  std::uint64_t count = 1;
  std::vector<int> ranks{};
  trace::StackPtr stack = trace::empty_stack();
};

/// Otherwise keeps their order.
std::vector<Finding> errors_first(std::vector<Finding> findings);

/// Merges repeats: findings of one rule and level at one place in the user's code.
class Findings {
 public:
  /// Adds a finding at the call `at`, unless that is muted or waives the rule.
  void add(const trace::Event& at, Finding finding);
  void add(Finding finding);
  void add(const Findings& others);

  bool has_error() const;
  /// Errors first, each group in the order found. A note that repeats an error is left out.
  std::vector<Finding> list() const;

 private:
  std::vector<Finding> findings_;
  std::map<std::tuple<Rule, Level, std::uint64_t>, std::size_t> index_;
};

}  // namespace stepgraph::rules

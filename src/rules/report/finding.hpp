// What the rules produce.
#pragma once

#include <cstdint>
#include <map>
#include <set>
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
  std::uint64_t subject = 0;  ///< Tells apart findings of one rule at one place.
  /// A frame of `stack`, where the cause lies further out than the call.
  const trace::StackFrame* cause = nullptr;

  const trace::StackFrame* place() const { return cause ? cause : stack->lead(); }
};

/// The help that fits the language of the code at `call`.
inline const char* help_for(const trace::Event& call, const char* native, const char* python) {
  return call.stack->has_python() ? python : native;
}

/// Otherwise keeps their order.
std::vector<Finding> errors_first(std::vector<Finding> findings);

/// Merges repeats: findings of one rule, level and subject at one place.
class Findings {
 public:
  /// Adds a finding at the call `at`, unless that is muted or waives the rule.
  void add(const trace::Event& at, Finding finding);
  void add(Finding finding);
  void add(const Findings& others);

  /// Counts a change at `at` that reads neither as a value nor as leftovers.
  void add_unclear(const trace::Event& at) { unclear_.insert(at.stack->origin()); }

  bool contains(const Finding& finding) const { return index_.contains(key_of(finding)); }
  bool has_error() const;
  bool has_error_at(const trace::Event& call) const;
  std::size_t unclear_places() const { return unclear_.size(); }
  /// Errors first, each group in the order found. A note that repeats an error is left out.
  std::vector<Finding> list() const;

 private:
  using Key = std::tuple<Rule, Level, std::uint64_t, std::uint64_t>;
  static Key key_of(const Finding& finding);

  std::vector<Finding> findings_;
  std::map<Key, std::size_t> index_;
  std::set<std::uint64_t> unclear_;
};

}  // namespace stepgraph::rules

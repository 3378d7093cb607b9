// Marks the steps of a program that has no marks: by a function's name, by its optimizer, or by
// its pattern of calls.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <unordered_map>

#include "rules/discovery/loop.hpp"
#include "rules/discovery/optimizer_steps.hpp"
#include "rules/process_checker.hpp"

namespace stepgraph::rules {

/// Holds back a bounded window of events, looks for the loop in it, and passes them on with marks.
/// If a later window shows a richer loop, as when training follows a long evaluation, it starts
/// over.
class StepFinder {
 public:
  /// With a `function` (a glob), only its calls are steps, and the pattern only tells them apart.
  StepFinder(ProcessChecker::Settings settings, std::string function)
      : checker_{settings}, function_{std::move(function)} {}

  void add(const trace::Event& event);
  /// Passes on what is held back.
  void flush();
  /// Flushes, and ends a call of the function that is still open.
  void finish();

  ProcessChecker& checker() { return checker_; }
  const ProcessChecker& checker() const { return checker_; }
  const std::optional<Loop>& loop() const { return loop_; }
  const std::optional<OptimizerSteps>& optimizer_steps() const { return optimizer_steps_; }

 private:
  bool is_in_function(const trace::Event& event);
  std::optional<Token> token(const trace::Event& event);
  void pass_on(const trace::Event& event);
  void mark(trace::Kind kind);

  ProcessChecker checker_;
  std::string function_;
  std::unordered_map<trace::StackPtr, bool> in_function_;

  std::deque<trace::Event> window_;
  std::size_t tokens_in_window_ = 0;
  std::unordered_map<Token, std::size_t> first_seen_;
  int windows_to_search_ = 0;  // A loop can change only where new tokens have come lately.
  std::optional<Loop> loop_;
  std::optional<OptimizerSteps> optimizer_steps_;
  std::size_t exits_ = 0;  // Times that work outside the function has followed work inside it.
  bool was_in_function_ = false;

  std::optional<std::uint32_t> step_thread_;  // Set inside a step.
  std::optional<std::size_t> lasts_;          // Set once the step has had its anchor.
};

}  // namespace stepgraph::rules

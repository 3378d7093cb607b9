#include "rules/discovery/step_finder.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <utility>

#include "rules/thresholds.hpp"

namespace stepgraph::rules {

using trace::Event;
using trace::Kind;

bool StepFinder::is_in_function(const Event& event) {
  const auto [entry, is_new] = in_function_.try_emplace(event.stack);
  if (is_new) {
    const std::string qualified = "*::" + function_;
    entry->second = std::ranges::any_of(event.stack->frames(), [&](const trace::FramePtr& frame) {
      return fnmatch(function_.c_str(), frame->function.c_str(), 0) == 0 ||
             fnmatch(qualified.c_str(), frame->function.c_str(), 0) == 0;
    });
  }
  return entry->second;
}

std::optional<Token> StepFinder::token(const Event& event) {
  return function_.empty() || is_in_function(event) ? token_of(event) : std::nullopt;
}

void StepFinder::add(const Event& event) {
  constexpr std::size_t most_tokens = threshold::window_calls;
  constexpr std::size_t most_events = 4 * most_tokens;
  if (event.kind == Kind::optimizer_begin && function_.empty() && !optimizer_steps_) {
    checker_.restart_steps();
    optimizer_steps_.emplace(std::exchange(window_, {}));
  }
  if (optimizer_steps_) return optimizer_steps_->add(event, checker_);
  window_.push_back(event);
  if (!function_.empty() && token_of(event) &&
      std::exchange(was_in_function_, is_in_function(event)) && !was_in_function_)
    ++exits_;
  if (const auto found = token(event)) {
    ++tokens_in_window_;
    if (first_seen_.try_emplace(*found, first_seen_.size()).second) windows_to_search_ = 2;
  }
  const bool settled = loop_ && windows_to_search_ <= 0;
  if (settled || tokens_in_window_ == most_tokens || window_.size() == most_events) flush();
}

void StepFinder::flush() {
  if (windows_to_search_ > 0 || !loop_) {
    --windows_to_search_;
    std::vector<const Event*> calls;
    for (const Event& event : window_) {
      if (token(event)) calls.push_back(&event);
    }
    auto found = find_loop(calls, first_seen_);
    if (found && (!loop_ || found->variety > loop_->variety)) {
      if (loop_ && function_.empty()) {
        checker_.restart_steps();
        step_thread_.reset();
      }
      loop_ = std::move(found);
      lasts_.reset();
    }
  }
  for (; !window_.empty(); window_.pop_front()) pass_on(window_.front());
  tokens_in_window_ = 0;
}

void StepFinder::finish() {
  if (optimizer_steps_) return optimizer_steps_->finish(checker_);
  flush();
  // Unless it is known to be whole, the last call may have been cut short by the program's end.
  const bool whole = !loop_ || (lasts_ && *lasts_ >= loop_->lasts_after_anchor);
  if (!function_.empty() && step_thread_ && whole) mark(Kind::step_end);
}

void StepFinder::mark(Kind kind) {
  Event event;
  event.kind = kind;
  event.thread = step_thread_.value_or(0);
  event.value = function_.empty() ? ProcessChecker::guessed_step : ProcessChecker::function_step;
  checker_.add(event);
  lasts_.reset();
  if (kind == Kind::step_end) step_thread_.reset();
}

void StepFinder::pass_on(const Event& event) {
  const bool by_function = !function_.empty();
  const auto found = token(event);
  const auto is = [&](Token Loop::* role) { return loop_ && found == (*loop_).*role; };
  const auto is_whole = [&] { return loop_ && lasts_ && *lasts_ >= loop_->lasts_after_anchor; };

  if (step_thread_) {
    const bool left_function =
        by_function && !found && event.thread == *step_thread_ && token_of(event);
    // A function that is seen to return may have a loop of its own, over tensors or layers.
    const bool is_inner_loop =
        exits_ >= threshold::loop_iterations && loop_ && !loop_->repeats_its_data;
    const bool starts_again =
        !is_inner_loop && ((is(&Loop::first) && is_whole()) || (is(&Loop::anchor) && lasts_));
    if (left_function || starts_again) mark(Kind::step_end);
  }
  if (!step_thread_ && (by_function ? found.has_value() : is(&Loop::first))) {
    step_thread_ = event.thread;
    mark(Kind::step_begin);
  }
  checker_.add(event);
  if (!step_thread_) return;
  if (is(&Loop::anchor)) {
    lasts_ = 0;
  } else if (is(&Loop::last) && lasts_) {
    ++*lasts_;
  }
  if (!by_function && is_whole()) mark(Kind::step_end);
}

}  // namespace stepgraph::rules

#include "rules/process_checker.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "rules/checks/checks.hpp"

namespace stepgraph::rules {
namespace {

using trace::Event;
using trace::Kind;

constexpr std::size_t most_calls_in_step = threshold::calls_in_step;

bool belongs_in_step(const Event& event) {
  switch (event.kind) {
    case Kind::event_record:
    case Kind::event_wait:
    case Kind::synchronize:
    case Kind::query:
    case Kind::allocate:
    case Kind::free:
    case Kind::host_write:
    case Kind::capture_begin:
    case Kind::context_event:
    case Kind::guard:
    case Kind::optimizer_begin:
    case Kind::capture_end: return true;
    case Kind::random_draw: return event.has(trace::flag::unprepared);
    case Kind::capture_query: return event.hit_capture() || !event.stack->is_inside_library();
    default: return event.is_operation() || event.hit_capture();
  }
}

/// `step 41` and `step 42` are the same step.
std::string without_digits(std::string name) {
  std::erase_if(name, [](unsigned char c) { return std::isdigit(c) != 0; });
  return name;
}

/// For a failed capture that no rule explains.
void report_failure(const TracedStep& step, const Event& end, Findings& findings) {
  const auto first = std::ranges::find_if(step.calls, &Event::hit_capture);
  const Event& at = first == step.calls.end() ? end : *first;
  constexpr std::uint32_t unjoined = 904;
  constexpr std::uint32_t wrong_thread = 908;
  Rule rule = Rule::host_sync;
  if (at.result == unjoined) rule = Rule::unjoined_stream;
  if (at.result == wrong_thread) rule = Rule::other_thread;
  if (at.stream == trace::legacy_stream) rule = Rule::legacy_stream;
  if (!at.hit_capture()) return;
  findings.add(at,
               {rule, Level::error,
                fmt::format("the capture fails at {} with CUDA error {}", describe(at), at.result),
                "no graph is made", "look at this call and at the one before it"});
}

}  // namespace

void ProcessChecker::add(const Event& event) {
  if (has_enough() && steps_.empty() && captures_.empty()) return;
  const Call call = cuda_state_.describe(event);
  const bool nested = captures_.contains(event.thread);
  if (event.kind == Kind::step_begin) {
    begin(steps_, event);
  } else if (event.kind == Kind::step_end) {
    end_step(event);
  } else if (event.kind == Kind::capture_begin && event.result == 0) {
    if (nested) keep(call);
    begin(captures_, event);
  } else if (event.kind == Kind::capture_begin && event.stream == trace::legacy_stream) {
    ++counts_.captures;
    ++counts_.failed_captures;
    report_failure({}, event, graph_findings_);
  } else if (event.kind == Kind::capture_end) {
    end_capture(call);
  } else if (belongs_in_step(event)) {
    keep(call);
    if (event.kind < Kind::capture_query) last_call_ = cuda_state_.now();
  } else if (event.kind == Kind::unread && !(steps_.empty() && captures_.empty())) {
    unread_.insert(describe(event));
  }
  if (event.kind == Kind::kernel && steps_.empty()) ++kernels_since_step_;
  has_operators_ |= event.has(trace::flag::tidy);
  if (const auto open = steps_.find(event.thread); open != steps_.end()) {
    const bool replays = !settings_.whole_step && replays_.is_replay(event);
    if (replays || captures_.contains(event.thread)) open->second.is_eager = false;
  }
  if (!settings_.same_body) replays_.apply(call, !captures_.empty(), cuda_state_, graph_findings_);
  if (event.is_operation()) cuda_state_.note_use(call, captures_.empty());
  cuda_state_.apply(event, !captures_.empty());
}

void ProcessChecker::keep(const Call& call) {
  for (auto* open_steps : {&steps_, &captures_}) {
    // Threads that each run a step of their own do not see each other's, except for collisions.
    const bool has_own = open_steps->contains(call.thread) || captures_.contains(call.thread);
    for (auto& [thread, open] : *open_steps) {
      if (has_own && thread != call.thread && !was_refused(call)) continue;
      if (!open.is_eager && open_steps == &steps_) continue;
      if (open.step.calls.size() < most_calls_in_step) open.step.calls.push_back(call);
    }
  }
}

void ProcessChecker::begin(std::map<std::uint32_t, OpenStep>& open, const Event& event) {
  const auto [entry, is_new] = open.try_emplace(event.thread);
  if (!is_new) {
    ++entry->second.depth;
    return;
  }
  TracedStep& step = entry->second.step;
  step.begin = event;
  step.stream = event.stream;
  const bool unmarked = event.kind == Kind::step_begin && event.value != 0;
  step.inferred = unmarked && event.value == guessed_step;
  // A step that is known only by its calls began before the first, whose output already exists.
  step.born = unmarked ? last_call_ + 1 : cuda_state_.now();
  if (event.kind != Kind::step_begin) return;
  if (event.value == optimizer_step) step.inputs_born = last_step_end_;
  entry->second.kernels_before = std::exchange(kernels_since_step_, 0);
}

void ProcessChecker::end_step(const Event& end) {
  auto open = steps_.find(end.thread);
  if (open == steps_.end() && steps_.size() == 1) open = steps_.begin();
  if (open == steps_.end() || --open->second.depth > 0) return;
  TracedStep& step = open->second.step;
  step.complete = step.calls.size() < most_calls_in_step;
  last_step_end_ = cuda_state_.now();
  if (open->second.is_eager && end.value != no_step) {
    judge_eager(open->second);
  } else {
    ++counts_.marked;
  }
  steps_.erase(open);
}

void ProcessChecker::end_capture(const Call& end) {
  auto open = captures_.find(end.thread);
  if (open == captures_.end()) {
    open = std::ranges::find(captures_, end.stream,
                             [](const auto& entry) { return entry.second.step.stream; });
  }
  if (open == captures_.end()) return;
  if (--open->second.depth > 0) return keep(end);
  TracedStep& step = open->second.step;
  step.complete = step.calls.size() < most_calls_in_step;
  step.failed = end.result != 0;
  judge_capture(step, end);
  captures_.erase(open);
}

void ProcessChecker::check(const TracedStep& step, Findings& findings) const {
  check_host_sync(step, findings);
  check_allocation(step, findings);
  check_legacy_stream(step, cuda_state_, findings);
  check_unjoined_stream(step, findings);
  check_outside_dependency(step, findings);
  check_other_thread(step, findings);
  check_pageable_copy(step, findings);
  check_host_buffer(step, findings);
  check_escaped_work(step, findings);
  check_wrong_device(step, cuda_state_, findings);
  check_pool_aliasing(step, cuda_state_, findings);
  check_unprepared(step, findings);
  check_refused_calls(step, findings);
}

void ProcessChecker::judge_eager(OpenStep& open) {
  TracedStep& step = open.step;
  const auto work = std::ranges::find_if(step.calls, &Event::is_operation);
  const int device = work == step.calls.end() ? -1 : work->device;
  std::tuple key{without_digits(step.begin.text), step.begin.handle, device};
  if (work == step.calls.end()) {
    // A step without work matters only beside steps of that name that have some.
    const auto known = tracks_.lower_bound(key);
    if (known == tracks_.end() || std::get<0>(known->first) != std::get<0>(key)) return;
    key = known->first;
  }
  if (tracks_.size() >= threshold::step_names && !tracks_.contains(key)) key = {"", 0, device};
  Track& track = tracks_[key];
  const std::uint64_t index = track.steps++;
  ++counts_.marked;
  ++counts_.eager;
  if (step.calls.size() >= most_calls_in_step) ++counts_.oversized;

  // The steps before the first replay were its warm-up.
  const auto replays = [this](const Call& call) { return replays_.is_replay(call); };
  if (settings_.whole_step && !track.has_replayed && std::ranges::any_of(step.calls, replays)) {
    track.has_replayed = true;
    track.history = {};
  }

  follow_streams(step, cuda_state_);
  set_closures_apart(step);
  mark_guarded_reads(step);
  Findings found;
  if (index >= settings_.skip_steps) {
    ++counts_.checked;
    if (step.stream == trace::legacy_stream) ++counts_.on_legacy_stream;
    const std::uint64_t kernels = std::ranges::count(step.calls, Kind::kernel, &Event::kind);
    const std::uint64_t before = index > 0 ? open.kernels_before : 0;
    counts_.kernels_inside += kernels;
    counts_.kernels_between += before;
    if (before > kernels) ++counts_.outweighed;
    check(step, found);
  }
  const bool is_compared = step.complete && index > settings_.skip_steps;
  if (is_compared) ++counts_.compared;
  Findings changes;
  const bool is_reshaped =
      step.complete && track.history.add(step, is_compared ? Phase::steady : Phase::early, changes);
  if (is_reshaped) ++counts_.reshaped;
  for (const Finding& finding : found.list()) {
    const bool may_be_first_use =
        is_reshaped && !settings_.same_body && !track.once_reshaped.contains(finding);
    (may_be_first_use ? track.once_reshaped : eager_findings_).add(finding);
  }
  eager_findings_.add(changes);
  if (step.complete) warm_up_ = &track;
}

void ProcessChecker::judge_capture(TracedStep& step, const Event& end) {
  ++counts_.captures;
  if (step.calls.size() >= most_calls_in_step) ++counts_.oversized;
  follow_streams(step, cuda_state_);
  set_closures_apart(step);
  Findings found;
  check(step, found);
  if (settings_.same_body && !step.failed) check_lost_events(step, found);
  if (step.failed) {
    ++counts_.failed_captures;
    if (!found.has_error()) report_failure(step, end, found);
  }
  graph_findings_.add(found);
  if (step.failed || !step.complete) return;

  Track* const warm_up = std::exchange(warm_up_, nullptr);
  if (warm_up && settings_.same_body && warm_up->steps > settings_.skip_steps) {
    ++counts_.compared;
    warm_up->history.add(step, Phase::steady, eager_findings_);
  }
  // In process, the findings are wanted before the graph is ever launched.
  replays_.add_capture(end.handle, std::move(step), settings_.same_body, cuda_state_,
                       graph_findings_);
}

void ProcessChecker::restart_steps() {
  steps_.clear();
  tracks_.clear();
  warm_up_ = nullptr;
  eager_findings_ = {};
  counts_.marked = counts_.eager = counts_.checked = counts_.compared = 0;
  counts_.on_legacy_stream = counts_.reshaped = counts_.outweighed = 0;
  counts_.kernels_inside = counts_.kernels_between = 0;
}

Findings ProcessChecker::finish() {
  for (auto& [thread, open] : captures_) {
    open.step.failed = std::ranges::any_of(open.step.calls, &Event::hit_capture);
    judge_capture(open.step, {});
  }
  for (auto& [thread, open] : steps_) {
    if (open.is_eager && !open.step.inferred) judge_eager(open);
  }
  Findings all;
  if (settings_.same_body || settings_.whole_step || !captures()) {
    all = eager_findings_;
    for (const auto& [key, track] : tracks_) track.history.judge(Scrutiny::steady, all);
  }
  all.add(graph_findings_);
  replays_.finish(all);
  return all;
}

StepCounts ProcessChecker::counts() const {
  StepCounts counts = counts_;
  counts.replays = replays_.count();
  if (replays_.is_oversized()) ++counts.oversized;
  return counts;
}

bool ProcessChecker::captures() const {
  return counts_.failed_captures > 0 || replays_.count() > 0;
}

bool ProcessChecker::has_enough() const {
  return settings_.max_steps > 0 &&
         (counts_.marked > 0 ? counts_.marked : replays_.count()) >= settings_.max_steps;
}

}  // namespace stepgraph::rules

#include "step/validate/validator.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "rules/trace_checker.hpp"
#include "step/validate/inspection.hpp"
#include "step/validate/stack_addresses.hpp"

namespace stepgraph::detail {
namespace {

using rules::Finding;
using rules::Level;
using rules::Rule;

/// Recapture runs the host code at every iteration, so what it changes is no hazard there.
bool is_replay_only(const Finding& finding) {
  return finding.rule == Rule::frozen_value || finding.rule == Rule::changing_address ||
         finding.rule == Rule::changing_work || finding.rule == Rule::host_buffer;
}

}  // namespace

bool has_error(const Findings& findings) {
  return std::ranges::count(findings, Level::error, &Finding::level) > 0;
}

HazardError hazard_error(const std::string& headline, const Findings& findings) {
  std::vector<Hazard> hazards;
  for (const Finding& finding : findings) {
    if (finding.level != Level::error) continue;
    Hazard& hazard = hazards.emplace_back(Hazard{std::string{id(finding.rule)}, finding.message});
    if (const trace::StackFrame* lead = finding.stack->lead()) {
      hazard.file = lead->file;
      hazard.line = static_cast<int>(lead->line);
    }
  }
  if (findings.empty()) return {headline, {}};
  return {fmt::format("{}\n\n{}", headline, rules::render_findings(findings)), std::move(hazards)};
}

Validator::Validator(const StepOptions& options, Device& device, Warn warn)
    : options_{options},
      device_{device},
      warn_{std::move(warn)},
      schedule_{enabled() ? options.validation.audit_every : 0} {}

bool Validator::watches_warm_up(int index) const {
  return enabled() && index > 0 && index >= options_.warm_up - 2;
}

void Validator::add_warm_up(std::vector<trace::Event> events) {
  std::ranges::move(events, std::back_inserter(warm_up_events_));
}

bool Validator::set_capture(std::vector<trace::Event> events) {
  CapturedWork work = sort_captured_work(events);
  capture_events_ = std::move(events);
  captured_calls_ = std::move(work.captured);
  return work.escaped;
}

Findings Validator::judge(Mode mode) const {
  rules::TraceChecker judge{{.skip_steps = 0, .same_body = true}};
  for (const trace::Event& event : warm_up_events_) judge.add(event);
  for (const trace::Event& event : capture_events_) judge.add(event);
  Findings findings = judge.finish().findings;
  if (mode == Mode::recapture) std::erase_if(findings, is_replay_only);
  return findings;
}

record::GraphRecord Validator::read(Recording& recording) {
  record::GraphRecord graph;
  for (const Segment& segment : recording.segments) {
    reader_.read(segment.graph.get(), recording.annotations, graph);
    if (!segment.then) continue;
    graph.nodes.push_back(segment.then->describe());
    graph.parents.emplace_back();
  }
  level_stack_addresses(graph.nodes);
  retain_reached(graph, device_.pool(), recording);
  add_sources(graph, captured_calls_);
  return graph;
}

void Validator::inspect(const record::GraphRecord& graph, const Recording& recording,
                        Findings& findings) const {
  if (!enabled()) return;
  Findings found = detail::inspect(graph, recording, device_);
  std::erase_if(found, [&](const Finding& again) {
    return std::ranges::any_of(findings, [&](const Finding& known) {
      return known.rule == again.rule && known.level == Level::error;
    });
  });
  findings.insert(findings.begin(), found.begin(), found.end());
}

Findings Validator::compare(const record::GraphRecord& before,
                            const record::GraphRecord& after) const {
  return compare_graphs(before, after, reachable_memory(before, after, device_.pool()));
}

Validator::Key Validator::key_of(const Finding& finding) {
  const bool has_place = !finding.stack->frames().empty();
  return {finding.rule, finding.level, finding.stack->neighborhood(),
          has_place ? "" : finding.message};
}

void Validator::drop_accepted(Findings& findings) const {
  std::erase_if(findings, [&](const Finding& known) { return accepted_.contains(key_of(known)); });
}

std::optional<HazardError> Validator::resolve(Findings findings) {
  drop_accepted(findings);
  if (findings.empty()) return std::nullopt;

  const bool is_sure = has_error(findings);
  HazardError error = hazard_error(fmt::format("a replay of '{}' {} differ from the eager step",
                                               options_.name, is_sure ? "would" : "might"),
                                   findings);
  const Validation& policy = options_.validation;
  OnHazard action = OnHazard::warn;
  if (is_sure) {
    action = policy.decide ? policy.decide(error) : policy.on_hazard;
    if (action == OnHazard::raise && !policy.decide && options_.fall_back_to_eager) {
      action = OnHazard::fall_back_to_eager;
    }
  }
  if (action == OnHazard::raise) throw HazardError{error};
  if (action == OnHazard::fall_back_to_eager) return error;
  for (const Finding& finding : findings) accepted_.insert(key_of(finding));
  warn_(error.what());
  return std::nullopt;
}

void Validator::accept(record::GraphRecord graph, std::int64_t iteration) {
  live_ = std::move(graph);
  warm_up_events_ = {};
  capture_events_ = {};
  passed_audit(iteration);
}

void Validator::passed_audit(std::int64_t iteration) {
  last_verified_ = iteration;
  schedule_.start_gap();
}

DriftError Validator::drift_error(const Findings& findings) const {
  return {hazard_error(fmt::format("'{}' has drifted from its graph, which was last verified at "
                                   "iteration {}; the iterations since may be wrong",
                                   options_.name, last_verified_),
                       findings),
          last_verified_};
}

}  // namespace stepgraph::detail

#include "step/validate/validator.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cuda/driver.hpp"
#include "rules/trace_checker.hpp"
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

bool is_pageable_upload(const trace::Event& event) {
  return event.kind == trace::Kind::copy && event.source_memory == trace::Memory::pageable &&
         event.memory != trace::Memory::pageable && !event.has(trace::flag::blocking);
}

/// Virtual memory is opened to a device long before any call is watched, so the driver is asked.
std::optional<trace::Event> access_shown_by(const trace::Event& event, int device) {
  if (event.kind != trace::Kind::memory_found || event.memory != trace::Memory::device ||
      event.device < 0 || event.device == device || !cuda::is_open_to(device, event.address)) {
    return std::nullopt;
  }
  trace::Event access = event;
  access.kind = trace::Kind::peer_access;
  access.device = device;
  access.value = static_cast<std::uint64_t>(event.device);
  return access;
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
    if (const trace::StackFrame* lead = finding.place()) {
      hazard.file = lead->file;
      hazard.line = static_cast<int>(lead->line);
    }
  }
  if (findings.empty()) return {headline, {}};
  return {fmt::format("{}\n\n{}", headline, rules::render_findings(findings)), std::move(hazards)};
}

Validator::Validator(const StepOptions& options, Device& device, Warn warn)
    : options_{options}, device_{device}, warn_{std::move(warn)} {}

void Validator::add_warm_up(std::vector<trace::Event> events) {
  std::ranges::move(events, std::back_inserter(warm_up_events_));
}

bool Validator::set_capture(std::vector<trace::Event> events) {
  CapturedWork work =
      sort_captured_work(events, [this](std::uint64_t word) { return device_.pool().owns(word); });
  escaped_on_helper_ = work.escaped_on_helper;
  capture_events_ = std::move(events);
  captured_calls_ = std::move(work.captured);
  return work.escaped;
}

Findings Validator::judge(Mode mode, bool is_cut_short) const {
  rules::TraceChecker checker{{.skip_steps = 0, .same_body = true}};
  for (const auto* events : {&warm_up_events_, &capture_events_}) {
    for (const trace::Event& event : *events) {
      if (const auto access = access_shown_by(event, device_.ordinal())) checker.add(*access);
      if (mode != Mode::recapture || !is_pageable_upload(event)) {
        checker.add(event);
        continue;
      }
      trace::Event staged = event;  // See Uploads.
      staged.allowed |= rules::bit(Rule::pageable_copy);
      checker.add(staged);
    }
  }
  Findings findings = checker.finish().findings;
  if (mode == Mode::recapture || is_cut_short) std::erase_if(findings, is_replay_only);
  return findings;
}

const plan::Graph& Validator::prepare(Recording& recording) const {
  plan::Graph& graph = recording.graph().model;
  level_stack_addresses(graph.nodes);
  retain_reached(graph, device_.pool(), recording);
  add_sources(graph, captured_calls_);
  return graph;
}

void Validator::inspect(const Recording& recording, Mode mode, Findings& findings) {
  if (!enabled()) return;
  Findings found = detail::inspect(recording.graph().model, recording, device_, mode, pointers_);
  std::erase_if(found, [&](const Finding& again) {
    return std::ranges::any_of(findings, [&](const Finding& known) {
      return known.rule == again.rule && known.level == Level::error;
    });
  });
  findings.insert(findings.begin(), found.begin(), found.end());
}

Findings Validator::compare(const plan::Graph& before, const plan::Graph& after) const {
  if (are_identical(before, after)) return {};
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

HazardError Validator::describe(const Findings& findings) const {
  return hazard_error(fmt::format("a replay of '{}' {} differ from the eager step", options_.name,
                                  has_error(findings) ? "would" : "might"),
                      findings);
}

OnHazard Validator::policy_for(const Findings& findings, const HazardError& described) const {
  const Validation& policy = options_.validation;
  if (!has_error(findings)) return OnHazard::warn;
  if (policy.decide) return policy.decide(described);
  const bool falls_back = policy.on_hazard == OnHazard::raise && options_.fall_back_to_eager;
  return falls_back ? OnHazard::fall_back_to_eager : policy.on_hazard;
}

void Validator::accept(const Findings& findings, const HazardError& described) {
  for (const Finding& finding : findings) accepted_.insert(key_of(finding));
  warn_(described.what());
}

void Validator::drop_watched_calls() {
  warm_up_events_ = {};
  capture_events_ = {};
  escaped_on_helper_ = false;
}

DriftError Validator::drift_error(const Findings& findings, std::int64_t last_verified) const {
  return {hazard_error(fmt::format("'{}' has drifted from its graph, which was last verified at "
                                   "iteration {}; the iterations since may be wrong",
                                   options_.name, last_verified),
                       findings),
          last_verified};
}

}  // namespace stepgraph::detail

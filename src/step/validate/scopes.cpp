#include "step/validate/scopes.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

#include "cuda/at_exit.hpp"
#include "memory/frame/body_run.hpp"
#include "rules/model/traced_step.hpp"
#include "step/failure.hpp"
#include "step/validate/validator.hpp"
#include "trace/thread_id.hpp"

namespace stepgraph {
namespace {

using trace::Kind;
using trace::Memory;

thread_local std::uint32_t waived = 0;
thread_local record::Watch* sync_watch = nullptr;

rules::Rule rule_named(std::string_view id) {
  if (const auto rule = rules::parse_rule(id)) return *rule;
  throw UsageError{
      fmt::format("there is no rule '{}'; the rules are {}", id, fmt::join(rules::rule_ids, ", "))};
}

bool waits_for_device(const trace::Event& call) {
  if (call.kind == Kind::copy) {
    const bool crosses = call.memory != Memory::device || call.source_memory != Memory::device;
    return (call.has(trace::flag::blocking) && crosses) || call.memory == Memory::pageable;
  }
  if (call.kind == Kind::free) {
    return call.address != 0 && call.stream == trace::no_stream && !call.has(trace::flag::mapped);
  }
  return call.kind == Kind::synchronize;
}

void waive(std::uint32_t rules) noexcept {
  waived = rules;
  detail::BodyRun* body = detail::BodyRun::here().body;
  if (body == nullptr) return;
  cuda::clean_up_on(body->device().ordinal(), [&] {
    const record::Mute mute;
    body->with_log([&](detail::CaptureLog& log) { log.set_waived(rules); });
  });
}

}  // namespace

std::uint32_t detail::waived_rules() { return waived; }

struct Allow::State {
  explicit State(rules::Rule rule) : watched{rule} { waive(waived | rules::bit(rule)); }

  record::Allow watched;
  std::uint32_t waived_before = waived;
};

Allow::Allow(std::string_view rule) : state_{std::make_unique<State>(rule_named(rule))} {}

Allow::~Allow() { waive(state_->waived_before); }

void detail::check_forbidden_sync() {
  if (sync_watch == nullptr) return;
  rules::Findings findings;
  for (const trace::Event& call : sync_watch->take()) {
    if (call.thread != trace::thread_id() || !waits_for_device(call)) continue;
    findings.add(call, {rules::Rule::host_sync, rules::Level::error,
                        fmt::format("the loop waits for the device ({})", rules::describe(call)),
                        "the device then idles until the host has queued the next step",
                        "send data through a stepgraph::Input, and read it through an Output"});
  }
  if (findings.has_error())
    throw hazard_error("synchronization is forbidden here", findings.list());
}

void forbid_sync(const std::function<void()>& loop) {
  detail::require_outside_body("forbid_sync");
  if (sync_watch != nullptr) return loop();
  record::Watch watch;
  detail::warn_if_unattached(watch, detail::print_warning);
  sync_watch = &watch;
  const cuda::AtExit clear{[] { sync_watch = nullptr; }};
  loop();
  detail::check_forbidden_sync();
}

}  // namespace stepgraph

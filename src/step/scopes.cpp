#include "step/scopes.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <limits>
#include <utility>

#include "cuda/graph.hpp"
#include "rules/step.hpp"
#include "step/failure.hpp"
#include "step/validator.hpp"

namespace stepgraph {
namespace {

using trace::Kind;
using trace::Memory;

thread_local detail::WaiverLog* waiver_log = nullptr;
thread_local std::uint32_t waived_rules = 0;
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

}  // namespace

detail::WaiverLog::WaiverLog(cudaStream_t stream, std::vector<record::Waiver>& waivers)
    : stream_{stream}, waivers_{waivers} {
  if (waived_rules != 0) add({0, std::numeric_limits<std::size_t>::max(), waived_rules});
  waiver_log = this;
}

detail::WaiverLog::~WaiverLog() { waiver_log = nullptr; }

std::size_t detail::WaiverLog::nodes_so_far() const {
  const record::Mute mute;
  cudaGraph_t graph = cuda::capture_state(stream_).graph;
  return graph != nullptr ? cuda::node_count(graph) : 0;
}

struct Allow::State {
  explicit State(rules::Rule rule)
      : watched{rule},
        bit{rules::bit(rule)},
        first_node{waiver_log != nullptr ? waiver_log->nodes_so_far() : 0},
        waived_before{std::exchange(waived_rules, waived_rules | bit)} {}

  record::Allow watched;
  std::uint32_t bit;
  std::size_t first_node;
  std::uint32_t waived_before;
};

Allow::Allow(std::string_view rule) : state_{std::make_unique<State>(rule_named(rule))} {}

Allow::~Allow() {
  waived_rules = state_->waived_before;
  if (waiver_log == nullptr) return;
  try {
    waiver_log->add({state_->first_node, waiver_log->nodes_so_far(), state_->bit});
  } catch (...) {  // NOLINT(bugprone-empty-catch): without its waiver, a finding is reported.
  }
}

void detail::check_forbidden_sync() {
  if (sync_watch == nullptr) return;
  rules::Findings findings;
  for (const trace::Event& call : sync_watch->take()) {
    if (call.thread != static_cast<std::uint32_t>(gettid()) || !waits_for_device(call)) continue;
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
  const std::unique_ptr<record::Watch*, void (*)(record::Watch**)> clear{
      &sync_watch, [](record::Watch** current) { *current = nullptr; }};
  loop();
  detail::check_forbidden_sync();
}

}  // namespace stepgraph

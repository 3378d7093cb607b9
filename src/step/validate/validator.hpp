#pragma once

#include <optional>
#include <set>
#include <tuple>

#include "step/validate/audit.hpp"
#include "step/capture/recording.hpp"
#include "step/validate/call_watch.hpp"
#include "stepgraph/step.hpp"

namespace stepgraph::detail {

using Findings = std::vector<rules::Finding>;

/// `headline` is followed by the findings, as a compiler would print them.
HazardError hazard_error(const std::string& headline, const Findings& findings);
bool has_error(const Findings& findings);

/// Gathers the evidence about one variant, from its warm-up to its audits, and turns it into
/// findings. The Variant acts on them.
class Validator {
 public:
  /// `options` must outlive it.
  Validator(const StepOptions& options, Device& device, Warn warn);

  bool enabled() const { return options_.validation.enabled; }
  AuditSchedule& schedule() { return schedule_; }

  /// Only the last two warm-up iterations are watched, and never the first, so that first-use work
  /// is not taken for a hazard.
  bool watches_warm_up(int index) const;
  CallWatch watch() const { return {options_.name, device_, warn_, warm_up_events_}; }
  void add_warm_up(std::vector<trace::Event> events);
  /// Returns whether any of the work escaped the capture, and so ran.
  bool set_capture(std::vector<trace::Event> events);
  /// What the watched iterations show, given that the step runs in `mode`.
  Findings judge(Mode mode) const;

  /// Reads a graph, and makes its recording keep what it points into.
  record::GraphRecord read(Recording& recording);
  /// Adds what the graph shows to `findings`, for the rules that have no error there yet.
  void inspect(const record::GraphRecord& graph, const Recording& recording,
               Findings& findings) const;
  Findings compare(const record::GraphRecord& before, const record::GraphRecord& after) const;

  /// Removes those that the policy has let pass before.
  void drop_accepted(Findings& findings) const;
  /// Applies the policy to the findings that were not accepted before. Throws HazardError, or
  /// returns the error to fall back on, or nothing if the graph may be used.
  std::optional<HazardError> resolve(Findings findings);

  /// Takes `graph` as the one that audits compare with, and drops the warm-up's events.
  void accept(record::GraphRecord graph, std::int64_t iteration);
  const record::GraphRecord& live() const { return live_; }
  void passed_audit(std::int64_t iteration);
  DriftError drift_error(const Findings& findings) const;

 private:
  using Key = std::tuple<rules::Rule, rules::Level, std::uint64_t, std::string>;

  static Key key_of(const rules::Finding& finding);

  const StepOptions& options_;
  Device& device_;
  Warn warn_;
  AuditSchedule schedule_;
  record::GraphReader reader_;
  std::vector<trace::Event> warm_up_events_;
  std::vector<trace::Event> capture_events_;
  std::vector<trace::Event> captured_calls_;
  record::GraphRecord live_;
  std::int64_t last_verified_ = 0;
  std::set<Key> accepted_;
};

}  // namespace stepgraph::detail

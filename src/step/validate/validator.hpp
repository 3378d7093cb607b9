#pragma once

#include <optional>
#include <set>
#include <tuple>

#include "step/capture/recording.hpp"
#include "step/validate/audit.hpp"
#include "step/validate/call_watch.hpp"
#include "step/validate/inspection.hpp"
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

  CallWatch watch() const { return {options_.name, device_, warn_, warm_up_events_}; }
  void add_warm_up(std::vector<trace::Event> events);
  /// Returns whether any of the work escaped the capture, and so ran.
  bool set_capture(std::vector<trace::Event> events);
  /// Whether another thread ran work on the step's memory during that capture.
  bool has_escaped_on_helper() const { return escaped_on_helper_; }
  /// What the watched iterations show, given that the step runs in `mode`. A capture that
  /// `is_cut_short` differs from the warm-up, but not as the cause of its failure.
  Findings judge(Mode mode, bool is_cut_short = false) const;

  /// Gives a recording's graph its sources, and makes the recording keep what it points into.
  const plan::Graph& prepare(Recording& recording) const;
  /// Adds what a prepared graph shows to `findings`, for the rules that have no error there yet.
  void inspect(const Recording& recording, Mode mode, Findings& findings);
  Findings compare(const plan::Graph& before, const plan::Graph& after) const;

  /// Removes those that the policy has let pass before.
  void drop_accepted(Findings& findings) const;
  HazardError describe(const Findings& findings) const;
  /// What the user wants done about them. Findings that are not certain only warn.
  OnHazard policy_for(const Findings& findings, const HazardError& described) const;
  /// Warns of them, and lets them pass from now on.
  void accept(const Findings& findings, const HazardError& described);

  /// Once the step has a graph.
  void drop_watched_calls();
  DriftError drift_error(const Findings& findings, std::int64_t last_verified) const;

 private:
  using Key = std::tuple<rules::Rule, rules::Level, std::uint64_t, std::string>;

  static Key key_of(const rules::Finding& finding);

  const StepOptions& options_;
  Device& device_;
  Warn warn_;
  std::vector<trace::Event> warm_up_events_;
  std::vector<trace::Event> capture_events_;
  std::vector<trace::Event> captured_calls_;
  bool escaped_on_helper_ = false;
  KnownPointers pointers_;
  std::set<Key> accepted_;
};

}  // namespace stepgraph::detail

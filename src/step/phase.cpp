#include "step/phase.hpp"

namespace stepgraph::detail {

void AuditSchedule::start_gap() {
  forced_ = false;
  gap_ = gap_ > longest_gap_ / 2 ? longest_gap_ : 2 * gap_;
  left_ = gap_ - static_cast<std::int64_t>(random_() % static_cast<std::uint64_t>(gap_ / 4 + 1));
}

void StepPhase::begin() {
  standing_ = Standing::running;
  progress_ = Progress::none;
}

void StepPhase::end(bool failed) {
  if (standing_ != Standing::running) return;
  standing_ = failed && progress_ == Progress::partial ? Standing::broken : Standing::ready;
}

void StepPhase::reset() {
  mode_ = options_.mode;
  standing_ = Standing::ready;
}

Reaction StepPhase::move_to(Mode mode) {
  if (mode <= mode_) return Reaction::go_on;
  mode_ = mode;
  return mode == Mode::eager ? Reaction::fall_back : Reaction::recapture;
}

Reaction StepPhase::after_failed_capture(bool is_capture_error) {
  const bool may_fall_back = is_capture_error && options_.fall_back_to_eager;
  return after_hazard(may_fall_back ? OnHazard::fall_back_to_eager : OnHazard::raise);
}

// Running the iteration eagerly would repeat whatever part of it has run.
Reaction StepPhase::after_hazard(OnHazard policy) {
  if (policy == OnHazard::warn) return Reaction::go_on;
  if (policy == OnHazard::raise || progress_ != Progress::none) return Reaction::raise;
  mode_ = Mode::eager;
  return Reaction::fall_back;
}

Reaction StepPhase::after_drift() {
  if (options_.validation.on_drift == OnDrift::raise) return Reaction::raise;
  return move_to(Mode::recapture);
}

Reaction StepPhase::after_break() {
  return mode_ == Mode::recapture ? move_to(Mode::eager) : Reaction::go_on;
}

Reaction StepPhase::after_agreement(Mode agreed) { return move_to(agreed); }

VariantPhase::VariantPhase(const StepOptions& options)
    : warm_ups_{options.warm_up},
      validates_{options.validation.enabled},
      schedule_{validates_ ? options.validation.audit_every : 0} {}

Phase VariantPhase::next(Mode mode) const {
  if (mode == Mode::eager) return Phase::eager;
  if (warm_ups_done_ < warm_ups_) return Phase::warm_up;
  if (!has_graph_) return Phase::first_capture;
  if (mode == Mode::recapture) return Phase::recapture;
  return schedule_.is_due() ? Phase::audit : Phase::replay;
}

bool VariantPhase::watches_warm_up() const {
  return validates_ && warm_ups_done_ > 0 && warm_ups_done_ >= warm_ups_ - 2;
}

void VariantPhase::pass_audit(std::int64_t iteration, bool is_verified) {
  if (is_verified) last_verified_ = iteration;
  schedule_.start_gap();
}

void VariantPhase::undo_capture(const VariantPhase& before) {
  schedule_ = before.schedule_;
  has_graph_ = has_graph_ && before.has_graph_;
  if (before.has_graph_) schedule_.make_due();
}

}  // namespace stepgraph::detail

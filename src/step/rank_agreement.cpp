#include "step/rank_agreement.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <utility>

namespace stepgraph::detail {
namespace {

constexpr std::string_view failed = "could not capture: ";
/// By Mode.
constexpr std::array<std::string_view, 3> needs{"can replay", "must recapture", "must run eagerly"};

}  // namespace

RankError out_of_step(const std::string& own, const std::string& other, int rank) {
  return {fmt::format("the ranks are out of step: this one {}, and rank {} {}", own, rank, other),
          rank};
}

void Participant::release() noexcept {
  for (RankAgreement* user : std::exchange(users_, {})) {
    user->on_release_();
    user->clear();
  }
}

void RankAgreement::add(const std::shared_ptr<Participant>& participant) {
  if (!participant->users_.insert(this).second) return;
  const auto later = std::ranges::upper_bound(participants_, participant->order_, {},
                                              [](const auto& known) { return known->order_; });
  participants_.insert(later, participant);
}

void RankAgreement::clear() noexcept {
  for (const auto& participant : std::exchange(participants_, {})) participant->users_.erase(this);
}

// Here and in `settle`, what one group has found is passed on to the next, so it reaches every rank
// of a grid.
void RankAgreement::require_same(const std::string& action) {
  std::optional<RankError> failure;
  for (const auto& participant : participants_) {
    const std::vector<std::string> all =
        participant->agree(failure ? fmt::format("has found that {}", failure->what()) : action);
    const auto other = std::ranges::find_if(all, [&](const auto& said) { return said != action; });
    if (failure || other == all.end()) continue;
    failure = out_of_step(action, *other, participant->job_rank(other - all.begin()));
  }
  if (failure) throw RankError{*failure};
}

Mode RankAgreement::settle(Mode needed) {
  std::optional<RankError> failure;
  for (const auto& participant : participants_) {
    const std::string own = failure ? std::string{failed} + failure->what()
                                    : std::string{needs.at(static_cast<std::size_t>(needed))};
    const std::vector<std::string> all = participant->agree(own);
    for (int rank = 0; rank < std::ssize(all) && !failure; ++rank) {
      const int named = participant->job_rank(rank);
      if (const auto* need = std::ranges::find(needs, all[rank]); need != needs.end()) {
        needed = std::max(needed, static_cast<Mode>(need - needs.begin()));
      } else if (all[rank].starts_with(failed)) {
        failure.emplace(fmt::format("rank {} {}", named, all[rank]), named);
      } else {
        failure = out_of_step(own, all[rank], named);
      }
    }
  }
  if (failure) throw RankError{*failure};
  return needed;
}

void RankAgreement::settle_failure(const std::string& reason) noexcept {
  for (const auto& participant : participants_) {
    try {
      participant->agree(std::string{failed} + reason);
    } catch (...) {  // NOLINT(bugprone-empty-catch): this rank's own error says more.
    }
  }
}

void RankAgreement::fail(const std::string& reason) noexcept {
  for (const auto& participant : participants_) participant->fail(reason);
}

}  // namespace stepgraph::detail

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
  if (participant->users_.insert(this).second) participants_.push_back(participant);
}

void RankAgreement::clear() noexcept {
  for (const auto& participant : std::exchange(participants_, {})) participant->users_.erase(this);
}

void RankAgreement::require_same(const std::string& action) {
  for (const auto& participant : participants_) {
    const std::vector<std::string> all = participant->agree(action);
    const auto other = std::ranges::find_if(all, [&](const auto& said) { return said != action; });
    if (other != all.end()) throw out_of_step(action, *other, other - all.begin());
  }
}

// What one group has settled is passed on to the next, so it reaches every rank of a grid.
Mode RankAgreement::settle(Mode needed) {
  std::optional<RankError> failure;
  for (const auto& participant : participants_) {
    const std::string own = failure ? std::string{failed} + failure->what()
                                    : std::string{needs.at(static_cast<std::size_t>(needed))};
    const std::vector<std::string> all = participant->agree(own);
    for (int rank = 0; rank < std::ssize(all) && !failure; ++rank) {
      if (const auto* need = std::ranges::find(needs, all[rank]); need != needs.end()) {
        needed = std::max(needed, static_cast<Mode>(need - needs.begin()));
      } else if (all[rank].starts_with(failed)) {
        failure.emplace(fmt::format("rank {} {}", rank, all[rank]), rank);
      } else {
        failure = out_of_step(own, all[rank], rank);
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

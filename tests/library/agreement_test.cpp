// How a step reads the other ranks' statements.
#include "library/thrown.hpp"
#include "step/rank_agreement.hpp"

using namespace stepgraph;

namespace {

/// Rank 0 of two, whose peer always says the same.
struct Peer final : detail::Participant {
  explicit Peer(std::string statement, std::uint64_t order = 0)
      : Participant{order}, says{std::move(statement)} {}

  std::vector<std::string> agree(const std::string& statement) override {
    heard = statement;
    return {statement, says};
  }
  void poll() const override {}
  void fail(const std::string& reason) noexcept override { heard = reason; }
  void before_pause() const override {}

  std::string says;
  std::string heard;
};

/// What a rank says whose capture ends in `outcome`.
std::string statement_of(const std::function<void(detail::RankAgreement&)>& outcome) {
  const auto peer = std::make_shared<Peer>("can replay");
  detail::RankAgreement ranks{[] {}};
  ranks.add(peer);
  outcome(ranks);
  return peer->heard;
}

}  // namespace

TEST_CASE("ranks settle on the mode nearest to eager") {
  const Mode own = GENERATE(Mode::replay, Mode::recapture, Mode::eager);
  const Mode other = GENERATE(Mode::replay, Mode::recapture, Mode::eager);
  detail::RankAgreement ranks{[] {}};
  ranks.add(std::make_shared<Peer>(statement_of([&](auto& theirs) { theirs.settle(other); })));
  CHECK(ranks.settle(own) == std::max(own, other));
}

TEST_CASE("a failure in one group is passed on to the next") {
  const auto second = std::make_shared<Peer>("can replay");
  detail::RankAgreement ranks{[] {}};
  ranks.add(std::make_shared<Peer>(statement_of([](auto& theirs) { theirs.settle_failure("x"); })));
  ranks.add(second);
  const auto error = thrown<RankError>([&] { ranks.settle(Mode::replay); });
  CHECK(error.rank() == 1);
  CHECK(std::string{error.what()} == "rank 1 could not capture: x");
  CHECK_THAT(second->heard, mentions(error.what()));
}

TEST_CASE("a rank that does something else is named") {
  detail::RankAgreement ranks{[] {}};
  ranks.add(std::make_shared<Peer>("audits"));
  CHECK_NOTHROW(ranks.require_same("audits"));
  CHECK_THROWS_WITH(ranks.require_same("captures"),
                    mentions("this one captures, and rank 1 audits"));
  CHECK_THROWS_WITH(ranks.settle(Mode::replay), mentions("out of step"));
}

TEST_CASE("groups are asked from the oldest on and hear what the older ones found") {
  const auto younger = std::make_shared<Peer>("audits", 2);
  detail::RankAgreement ranks{[] {}};
  ranks.add(younger);
  ranks.add(std::make_shared<Peer>("captures", 1));
  CHECK_THROWS_WITH(ranks.require_same("audits"), mentions("rank 1 captures"));
  CHECK_THAT(younger->heard, mentions("rank 1 captures"));
}

TEST_CASE("a participant releases the steps that still use it") {
  const auto peer = std::make_shared<Peer>("");
  int released = 0;
  detail::RankAgreement living{[&] { ++released; }};
  living.add(peer);
  living.add(peer);
  detail::RankAgreement{[&] { released += 10; }}.add(peer);
  peer->release();
  CHECK(released == 1);
  CHECK(living.empty());
}

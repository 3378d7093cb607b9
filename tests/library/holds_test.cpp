#include "step/holds.hpp"

#include "support/catch.hpp"

using namespace stepgraph;
using Cause = Profile::Hold::Cause;
using Declared = plan::Origin::Declared;

namespace {

struct Use {
  plan::Origin::Owner owner;
  std::uint64_t address;
  bool writes;
};

Use lasting(std::size_t number, bool writes) {
  return {{number, false, "tensor " + std::to_string(number)}, 100 * number, writes};
}

/// They all lie in one place.
Use temporary(std::size_t number, bool writes) {
  return {{number, true, "temporary " + std::to_string(number)}, 0, writes};
}

/// A captured chain, all of which is taken for the critical path.
struct Chain {
  void add(const std::string& kernel, const std::vector<Use>& uses,
           Declared declared = Declared::memory) {
    const std::size_t node = path.size();
    work.parents.emplace_back(node == 0 ? 0 : 1, node - 1);
    work.touches.emplace_back();
    plan::Origin& origin = origins.emplace_back();
    origin.operation = node + 1;
    origin.declared = declared;
    for (const auto& [owner, address, writes] : uses) {
      work.touches.back().push_back({address, address + 100, writes});
      origin.owners.push_back(owner);
    }
    path.push_back({node, {kernel, declared == Declared::nothing ? "" : kernel + ".cu:7"}, 1});
  }
  std::vector<Profile::Hold> holds() const { return detail::holds_along(path, {work, origins}); }

  plan::Work work;
  std::vector<plan::Origin> origins;
  std::vector<detail::PathNode> path;
};

}  // namespace

TEST_CASE("a hold tells data from an overwrite and from reused memory") {
  using Uses = std::vector<Use>;
  const auto [first, second, cause, detail] = GENERATE(table<Uses, Uses, Cause, std::string>(
      {{{lasting(1, true)}, {lasting(1, false), lasting(2, true)}, Cause::data, "tensor 1"},
       {{temporary(1, true)}, {temporary(1, true)}, Cause::data, "temporary 1"},
       {{lasting(1, false), lasting(2, true)}, {lasting(1, true)}, Cause::overwrite, "tensor 1"},
       {{temporary(1, true)},
        {temporary(2, true)},
        Cause::reuse,
        "temporary 2 in place of temporary 1"},
       {{temporary(1, true), lasting(3, true)},
        {temporary(2, true), lasting(3, false)},
        Cause::data,
        "tensor 3"},
       {{lasting(1, true), lasting(3, false)},
        {lasting(2, true), lasting(3, false)},
        Cause::width,
        ""}}));
  Chain chain;
  chain.add("first", first);
  chain.add("second", second);
  const auto holds = chain.holds();
  REQUIRE(holds.size() == 1);
  CHECK(holds[0].cause == cause);
  CHECK(holds[0].detail == detail);
  CHECK(holds[0].before.source == "first.cu:7");
  CHECK(holds[0].work.source == "second.cu:7");
}

TEST_CASE("a hold names a call's own order and a fork") {
  Chain chain;
  chain.add("first", {lasting(1, true)});
  chain.add("second", {lasting(2, true)});
  SECTION("one call") {
    chain.origins[1].operation = chain.origins[0].operation;
    CHECK(chain.holds().at(0).cause == Cause::same_call);
  }
  SECTION("a fork") {
    chain.add("beside", {lasting(3, true)});
    chain.work.parents[2] = {0};
    chain.path.pop_back();
    CHECK(chain.holds().at(0).cause == Cause::fork);
  }
}

TEST_CASE("barriers are summed by their line, or without one by their neighbours") {
  Chain chain;
  for (const char* neighbour : {"left", "middle", "right"}) {
    chain.add("by_pointer", {}, Declared::raw_argument);
    chain.add(neighbour, {lasting(1, true)});
    chain.add("on_stream", {}, Declared::nothing);
  }
  chain.add("reader", {lasting(1, false)});
  const auto holds = chain.holds();
  REQUIRE(holds.size() == 5);
  CHECK((holds[0].work.kernel == "by_pointer" && holds[0].nodes == 3 && holds[0].seconds == 3));
  CHECK_THAT(holds[0].detail, mentions("raw pointer"));
  CHECK((holds[1].before.kernel == "left" && holds[1].after.kernel == "by_pointer"));
  CHECK_THAT(holds[4].detail, mentions("declares no write"));
  CHECK_THAT(detail::holds_text(holds),
             mentions("by_pointer at by_pointer.cu:7") && mentions("after middle at middle.cu:7"));
}

TEST_CASE("a node whose declarations were withdrawn blames the graph's allocations") {
  Chain chain;
  chain.add("writer", {lasting(1, true)});
  chain.work.touches[0].clear();
  CHECK_THAT(chain.holds().at(0).detail, mentions("cudaMallocAsync"));
}

TEST_CASE("a profile's text bounds its holds, and says when reordering is off") {
  Chain chain;
  for (int i = 0; i < 21; ++i) chain.add("kernel" + std::to_string(i), {lasting(1, true)});
  CHECK_THAT(detail::holds_text(chain.holds()), mentions("and 8 more"));
  CHECK_THAT(Profile{}.text(), mentions("reordering is off"));
}

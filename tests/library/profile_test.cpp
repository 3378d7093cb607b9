#include "step/profile.hpp"

#include "support/catch.hpp"

TEST_CASE("a profile follows what each node waited for longest") {
  const std::vector<stepgraph::detail::TimedNode> nodes{{"load", "", {}, 1},
                                                        {"multiply", "layer", {0}, 3},
                                                        {"multiply", "layer", {0}, 6},
                                                        {"update", "end", {1, 2}, 8}};
  const stepgraph::Profile profile = stepgraph::detail::summarize(nodes);
  CHECK(profile.seconds == 8);
  REQUIRE(profile.critical_path.size() == 3);
  CHECK(profile.critical_path[1].seconds == 5);
  REQUIRE(profile.sections.size() == 3);
  const stepgraph::Profile::Entry& layer = profile.sections[1];
  CHECK((layer.name == "layer" && layer.nodes == 2));
  CHECK((layer.seconds == 7 && layer.critical_seconds == 5));
  CHECK(profile.kernels.front().name == "multiply");
  CHECK_THAT(profile.text(), mentions("3 nodes on the critical path") && mentions("62.5%"));
}

#include "support/catch.hpp"
#include "support/program.hpp"

TEST_CASE("the samples run", "[program]") {
  const auto [name, result] = GENERATE(table<std::string, std::string>(
      {{"sample-loop", "w = 3.00"}, {"sample-offload", "after 100 steps and 10 pauses: 100"}}));
  const Outcome outcome = run_command(program(name));
  CHECK(outcome.exit_code == 0);
  CHECK_THAT(outcome.output, mentions(result) && !mentions("warning"));
}

#include "support/catch.hpp"
#include "support/program.hpp"

namespace {

void check_sample(const std::string& name, const std::string& result) {
  const Outcome outcome = run_command(program("sample-" + name));
  CHECK(outcome.exit_code == 0);
  CHECK_THAT(outcome.output, mentions(result) && !mentions("warning"));
}

}  // namespace

TEST_CASE("the samples of the loop and the pool run", "[program]") {
  check_sample("loop", "w = 3.00");
  check_sample("offload", "after 100 steps and 10 pauses: 100");
}

TEST_CASE("the README's C++ program runs as a graph", "[program]") {
  check_sample("readme", "w = 3.00 after 197 graph replays");
}

TEST_CASE("the samples of variants and branches and breaks run", "[program]") {
  check_sample("buckets", "4 graphs; the last length was 80");
  check_sample("branch", "weight 99, skipped 1");
  check_sample("break", "2 segments; weight 0.25");
}

TEST_CASE("the sample of a deadline runs", "[program]") {
  check_sample("deadline",
               "iteration 7 of 'step' has not ended in 1 s; the GPU is in section 'back");
}

TEST_CASE("the benchmark's contenders agree", "[program]") {
  const Outcome outcome =
      run_command(program("stepgraph-bench") + " --kernels 40 --rounds 2 --round-kernels 400");
  INFO(outcome.output);
  CHECK(outcome.exit_code == 0);
  CHECK_THAT(outcome.output,
             mentions("40 kernels over 8 tensors  stepgraph") && !mentions("warning"));
}

TEST_CASE("the ported loop gives what it gave before", "[program]") {
  const Outcome before = run_command(program("sample-port-before"));
  CHECK_THAT(before.output, mentions("first weight: 2.9") || mentions("first weight: 3.0"));
  CHECK(run_command(program("sample-port-after")).output == before.output);
}

TEST_CASE("the recipes for a port give right results from replays", "[program]") {
  const Outcome outcome = run_command(program("sample-port-recipes"));
  CHECK(outcome.exit_code == 0);
  for (const std::string recipe : {"seeds", "grids", "clipping", "skipping"}) {
    CHECK_THAT(outcome.output, mentions(recipe + ": right after 37 replays"));
  }
  CHECK_THAT(outcome.output, mentions("timing: right after 47 replays") && !mentions("warning"));
}

TEST_CASE("the sample of reordering runs", "[program]") {
  CHECK_THAT(run_command(program("sample-reorder")).output,
             mentions("18 nodes, at most 4 in a row") && mentions("update"));
}

#include <algorithm>

#include "step_options.hpp"
#include "support/catch.hpp"
#include "support/program.hpp"

namespace {
Outcome train_without_gpu(const std::string& arguments) {
  return run_command("CUDA_VISIBLE_DEVICES= " + program("stepgraph-train") + " " + arguments);
}
}  // namespace

TEST_CASE("the trainer gives help and its version with no GPU") {
  const Outcome help = train_without_gpu("--help");
  CHECK(help.exit_code == 0);
  CHECK_THAT(help.output, mentions("--preset") && mentions("plain-graph"));
  CHECK(train_without_gpu("--version").output == "stepgraph-train " STEPGRAPH_VERSION "\n");
}

TEST_CASE("the trainer stops with one line that says why") {
  const auto [arguments, code, reason] = GENERATE(table<std::string, int, std::string>({
      {"", 1, "no usable GPU"},
      {"--preset huge", 2, "--preset"},
      {"--dropout nan", 2, "--dropout: 'nan' is not a number from 0 to 0.99"},
      {"--profile-ranks 0,3", 2, "needs --record-memory-history"},
      {"--steps 0", 2, "--steps"},
      {"--summary /no/such/folder/run.json", 2, "cannot write"},
      {"--data /no/such/file", 1, "/no/such/file: No such file"},
      {"--resume", 2, "--resume needs --checkpoint"},
      {"--checkpoint /no/such/folder/run", 2, "cannot write"},
      {"--checkpoint run --metrics ./run", 2, "--checkpoint and --metrics are both"},
      {"--init-from /no/such/model", 1, "/no/such/model: No such file"},
      {"--fake-world 4 --fake-rank 4", 2, "--fake-rank needs a larger --fake-world"},
      {"--fake-world 4 --mode plain-graph", 2, "a single rank"},
      {"--data /dev/null", 1, "not a file"},
      {"--prompt '\x01'", 1, "lacks byte 0x01"},
  }));
  const Outcome outcome = train_without_gpu(arguments);
  CHECK(outcome.exit_code == code);
  CHECK_THAT(outcome.output, mentions(reason));
  CHECK(std::ranges::count(outcome.output, '\n') == 1);
}

TEST_CASE("the graph's flags reach a step's options") {
  train::Options options;
  const bool is_on = options.checks = GENERATE(false, true);
  options.reorders = !is_on;
  options.mode = is_on ? "eager" : "plain-graph";
  const stepgraph::StepOptions step = train::step_options(options, "generate");
  CHECK(step.validation.enabled == is_on);
  CHECK(step.reordering.enabled == !is_on);
  CHECK((step.mode == stepgraph::Mode::eager) == is_on);
}

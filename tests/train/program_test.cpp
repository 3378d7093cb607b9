#include <nlohmann/json.hpp>

#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/program.hpp"

namespace {

/// The run's summary, with what it printed under "output".
nlohmann::json run_trainer(const std::string& arguments) {
  const ScratchFolder folder;
  const Outcome outcome = run_command(program("stepgraph-train") + " " + arguments +
                                      " --summary '" + folder / "run.json" + "'");
  INFO(outcome.output);
  REQUIRE(outcome.exit_code == 0);
  CHECK_THAT(outcome.output, !mentions("warning"));
  auto summary = nlohmann::json::parse(contents_of(folder / "run.json"));
  summary["output"] = outcome.output;
  return summary;
}

}  // namespace

TEST_CASE("every mode gives the same weights after 200 steps and so do pauses", "[program]") {
  const std::string size = GENERATE("--preset tiny --accumulate 2", "--preset small --batch 16");
  const std::string flags = size + " --steps 200 --dropout 0.2 --val-every 30 --mode ";
  const auto eager = run_trainer(flags + "eager");
  for (const char* mode : {"graph --profile", "plain-graph", "graph --offload-every 10 --verify"}) {
    const auto other = run_trainer(flags + mode);
    CHECK(other["weights_hash"] == eager["weights_hash"]);
    CHECK(other["val_loss"] == eager["val_loss"]);
  }
  CHECK(eager["val_loss"] < 3.3);
}

TEST_CASE("the trainer learns a repeating text and continues it", "[program]") {
  const ScratchFolder folder;
  std::string text;
  for (int i = 0; i < 100; ++i) text += "one graph, one step. ";
  const auto run =
      run_trainer("--steps 300 --sample 80 --temperature 0 --prompt 'one gr' --data '" +
                  folder.write("text.txt", text) + "'");
  CHECK(run["val_loss"] < 0.1);
  CHECK_THAT(run["output"].get<std::string>(),
             mentions(text.substr(0, 86)) && mentions("tokens/s"));
}

TEST_CASE("the larger presets train in little more memory than is live", "[program]") {
  const std::string preset = GENERATE("small", "gpt2");
  const auto run = run_trainer("--steps 30 --warmup-steps 10 --preset " + preset);
  const double ratio = run["reserved_bytes"].get<double>() / run["live_peak_bytes"].get<double>();
  WARN(preset << ": reserved " << run["reserved_bytes"] << ", " << ratio << " of the live peak");
  CHECK(run["val_loss"] < 4.5);
  CHECK(ratio <= 1.02);
}

TEST_CASE("the trainer checks clean", "[program]") {
  const Outcome outcome =
      run_command(program("stepgraph-check") + " -- " + program("stepgraph-train") +
                  " --steps 40 --dropout 0.1 --val-every 20 --val-batches 6 "
                  "--offload-every 15 --sample 6 --batch 64");
  INFO(outcome.output);
  CHECK(outcome.exit_code == 0);
  CHECK_THAT(outcome.output, !mentions("error[") && !mentions("note["));
}

#include <nlohmann/json.hpp>

#include "monitor.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

using namespace train;

namespace {

/// Two lines for each step.
void write_steps(const std::string& path, int steps_done, int last) {
  Metrics metrics{path, steps_done};
  for (int step = std::max(steps_done, 1); step <= last; ++step) {
    metrics.add_step(step, 1.F / static_cast<float>(step), 1e-5F, 0.25);
    metrics.add_validation(step, step + 0.5);
  }
  metrics.sync();
}

}  // namespace

TEST_CASE("metrics that were cut anywhere after a checkpoint resume to the same lines") {
  const ScratchFolder folder;
  const std::string path = folder.write("metrics.jsonl", "of an earlier run\n");
  write_steps(path, 0, 2);
  const std::size_t at_checkpoint = contents_of(path).size();
  write_steps(path, 0, 4);
  const std::string whole = contents_of(path);
  CHECK(whole.starts_with(R"({"step":1,"loss":1,"learning_rate":1e-05,"ms_per_step":0.2500})"
                          "\n"
                          R"({"step":1,"val_loss":1.5})"
                          "\n"));
  // A power cut can leave zeros where the last lines were to be.
  const std::string tail(GENERATE(0, 5000), '\0');
  for (std::size_t size = at_checkpoint; size <= whole.size(); ++size) {
    write_steps(folder.write("metrics.jsonl", whole.substr(0, size) + tail), 2, 4);
    REQUIRE(contents_of(path) == whole);
  }
}

TEST_CASE("metrics refuse a second writer and report a full disk") {
  const ScratchFolder folder;
  const std::string path = folder / "metrics.jsonl";
  Metrics first{path, 0};
  first.add_validation(1, 2);
  first.flush();
  CHECK_THROWS_WITH(Metrics(path, 0), mentions(path + ": another process"));
  CHECK_FALSE(contents_of(path).empty());
  CHECK_THROWS_WITH(write_steps("/dev/full", 0, 1), mentions("/dev/full: No space left"));
  CHECK_NOTHROW(write_steps("/dev/null", 1, 2));
}

TEST_CASE("a resumed monitor reports what an unbroken one does") {
  const ScratchFolder folder;
  Options options;
  options.recipe = {.steps = 12, .peak_rate = 1};
  options.log_every = 6;
  options.metrics = folder / "metrics.jsonl";
  options.summary = folder / "summary.json";
  const auto run = [&](const Progress& start, std::int64_t last) {
    Monitor monitor{options, Monitor::Clock::now(), start};
    for (std::int64_t step = start.step; step < last; ++step) {
      monitor.add_loss(step, static_cast<float>(step + 1));
      if (step % 3 == 0 || step + 1 == last) monitor.end_window(step + 1);
    }
    monitor.add_validation(last, static_cast<double>(last));
    monitor.finish({}, {});
    return Progress{last, last, 0, monitor.settle()};
  };
  const int stop = GENERATE(3, 6, 8, 12);
  run(run({}, stop), 12);

  const auto summary = nlohmann::json::parse(contents_of(options.summary));
  CHECK(summary["train_loss"] == 9.5);
  CHECK(summary["best_val_loss"] == stop);
  std::ifstream lines{options.metrics};
  int steps = 0;
  int validations = 0;
  for (std::string line; std::getline(lines, line);) {
    const auto record = nlohmann::json::parse(line);
    ++(record.contains("val_loss") ? validations : steps);
    CHECK(record["step"] == steps);
    if (record.contains("val_loss")) continue;
    CHECK(record["loss"] == steps);
    CHECK(record["learning_rate"].get<float>() == options.recipe.rate_at(steps - 1));
  }
  CHECK(steps == 12);
  CHECK(validations == (stop == 12 ? 1 : 2));
}

#include <nlohmann/json.hpp>

#include "monitor.hpp"
#include "support/catch.hpp"
#include "train/sample_run.hpp"

using namespace train;

TEST_CASE("the rate warms up and then falls along a cosine to a tenth") {
  const Recipe recipe{.steps = 2100, .peak_rate = 1e-3F};
  CHECK(recipe.rate_at(0) == Approx(1e-5));
  CHECK(recipe.rate_at(99) == Approx(1e-3));
  CHECK(recipe.rate_at(1100) == Approx(5.5e-4));
  CHECK(recipe.rate_at(2100) == Approx(1e-4));
  CHECK(Recipe{.steps = 2100, .peak_rate = 1e-3F, .final_share = 0}.rate_at(1100) == Approx(5e-4));
}

TEST_CASE("gpt2 keeps its rows and the other presets fit the data") {
  Config tiny = preset_named("tiny").config;
  Config gpt2 = preset_named("gpt2").config;
  fit_vocabulary(tiny, 65);
  fit_vocabulary(gpt2, 65);
  CHECK(tiny.rows() == 128);
  CHECK(gpt2.rows() == 50304);
  CHECK_THROWS_WITH(fit_vocabulary(gpt2, 128256), mentions("holds at most 50304"));
}

TEST_CASE("flags override the preset") {
  const char* words[] = {"train",
                         "--preset",
                         "Small",
                         "--steps",
                         "7",
                         "--dropout",
                         "0.2",
                         "--batch",
                         "3",
                         "--accumulate",
                         "2",
                         "--layers=5",
                         "--weight-decay=0",
                         "--recompute"};
  const Options options = std::get<Options>(parse_options(std::size(words), words));
  CHECK(options.config.width == 384);
  CHECK(options.config.batch == 3);
  CHECK(options.config.dropout == 0.2F);
  CHECK(options.recipe.steps == 7);
  CHECK(options.recipe.micro_batches == 2);
  CHECK(options.config.layers == 5);
  CHECK(options.recipe.weight_decay == 0);
  CHECK(options.recipe.beta2 == 0.99F);
  CHECK(options.config.recomputes);
}

TEST_CASE("checks are on and history is off unless flags say otherwise") {
  const char* words[] = {"train", "--no-checks", "--record-memory-history", "--profile-ranks",
                         "0,3"};
  const Options plain = std::get<Options>(parse_options(1, words));
  CHECK(plain.checks);
  CHECK(plain.snapshot_path.empty());
  const Options options = std::get<Options>(parse_options(std::size(words), words));
  CHECK_FALSE(options.checks);
  CHECK(options.snapshot_path == "snapshot.pickle");
  CHECK(options.profile_ranks == std::vector{0, 3});
}

TEST_CASE("the time of a step is the median of steady windows") {
  using std::chrono::milliseconds;
  Options options;
  options.recipe.steps = 1000;
  const auto start = Monitor::Clock::now();
  Monitor monitor{options, start};
  monitor.restart_clock(start);
  monitor.end_window(4, start + milliseconds{900});
  monitor.end_window(14, start + milliseconds{920});
  monitor.restart_clock(start + milliseconds{5000});
  monitor.end_window(24, start + milliseconds{5030});
  monitor.end_window(34, start + milliseconds{6000});
  CHECK(monitor.ms_per_step() == Approx(3));
}

TEST_CASE("a run stops when every update is being skipped") {
  Options options;
  options.recipe.steps = 1000;
  Monitor monitor{options, Monitor::Clock::now()};
  std::int64_t step = 0;
  for (; step < 49; ++step) monitor.add_loss(step, 3, step == 24 ? 1 : INFINITY);
  CHECK(monitor.settle().count == 1);
  CHECK_THROWS_WITH(monitor.add_loss(step, NAN, NAN), mentions("every update from step 26 to 50"));
}

TEST_CASE("the summary of a loaded model holds its loss to the last bit") {
  SampleRun run;
  run.options.summary = run.folder / "run.json";
  report_validation(run.options, {}, 0.1 + 0.2);
  CHECK(nlohmann::json::parse(contents_of(run.options.summary)) ==
        nlohmann::json{{"parameters", Parameters{run.options.config}.count()},
                       {"val_loss", 0.1 + 0.2},
                       {"weights_hash", hash_of({})}});
}

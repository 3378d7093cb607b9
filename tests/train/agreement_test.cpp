#include "agreement.hpp"

#include <functional>
#include <numeric>

#include "support/catch.hpp"
#include "train/sample_run.hpp"

using namespace train;

namespace {

std::string start_of(const SampleRun& run) { return describe_start(run.options, run.corpus, {}); }

}  // namespace

TEST_CASE("ranks with another recipe are told what differs") {
  using Change = std::function<void(Options&)>;
  const auto [change, cause] = GENERATE(table<Change, std::string>({
      {[](Options& o) { o.recipe.peak_rate = 1; }, "learning_rate=0.5; rank 2 has learning_rate=1"},
      {[](Options& o) { o.recipe.beta2 = 0.5F; }, "rank 0 has beta2=0.99;"},
      {[](Options& o) { o.recipe.micro_batches = 1; }, "sequences_per_step=4"},
      {[](Options& o) { o.config.batch = 8, o.recipe.micro_batches = 1; }, "batch=8"},
      {[](Options& o) { o.config.dropout = 0; }, "dropout=0.25"},
      {[](Options& o) { o.config.vocabulary = 99; }, "vocabulary=99"},
      {[](Options& o) { o.validate_every = 7; }, "val_every=7"},
      {[](Options& o) { o.layout.shards = true; }, "zero=1"},
  }));
  SampleRun run;
  run.options.checkpoint.clear();
  const std::string first = start_of(run);
  change(run.options);
  CHECK_THROWS_WITH(require_agreement({first, first, start_of(run)}),
                    mentions(cause) && !mentions("seed"));
}

TEST_CASE("ranks with other data or another checkpoint are told what differs") {
  SampleRun run;
  const std::string first = start_of(run);
  const auto compare = [&](const std::string& second) { require_agreement({first, second}); };
  CHECK_THROWS_WITH(compare(start_of(SampleRun{"a step, and then a pets.\n"})),
                    mentions("data_crc32="));
  CHECK_THROWS_WITH(compare(start_of(SampleRun{"a step- and then a step.\n"})),
                    mentions("alphabet="));
  CHECK_THROWS_WITH(compare(describe_start(run.options, run.corpus, run.checkpoint(7))),
                    mentions("step=7, weights_hash="));
  run.corpus = Corpus{DataOptions{.data = {run.corpus.path()}, .order = Order::epochs}};
  CHECK_THROWS_WITH(compare(start_of(run)), mentions("the default; rank 1 has data_order=epochs"));
}

TEST_CASE("ranks agree in under 4 KiB whatever their paths and their model") {
  std::string bytes(256, 0);
  std::iota(bytes.begin(), bytes.end(), 0);
  std::vector<std::string> statements;
  for (const int rank : {0, 1}) {
    SampleRun run;
    run.corpus = Corpus{run.folder.write("bytes", bytes), Format::text};
    run.options.config.layers = 1024;
    run.options.world.rank = run.options.layout.rank = rank;
    run.options.device = rank;
    statements.push_back(start_of(run));
  }
  CHECK_NOTHROW(require_agreement(statements));
  CHECK(statements[0].size() < 4096);
}

TEST_CASE("a rank's own weights are compared within its data-parallel group") {
  CHECK_NOTHROW(require_agreement({"w=1", "w=2", "w=1", "w=2"}, 2));
  CHECK_THROWS_WITH(require_agreement({"w=1", "w=2", "w=1", "w=3"}, 2),
                    "the ranks differ: rank 1 has w=2; rank 3 has w=3");
}

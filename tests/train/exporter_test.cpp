#include "restart/exporter.hpp"

#include <cmath>

#include "support/catch.hpp"
#include "train/sample_run.hpp"
#include "train/saved_gpt2.hpp"

using namespace train;

namespace {

struct ExportingRun : SampleRun {
  ExportingRun() {
    options.config.width = 18;  // More than one band of a transposition, and not a whole number.
    options.export_folder = folder / "new/model";
  }

  void write(std::int64_t step, bool is_resumed = false) const {
    Exporter{options, tokenizer, is_resumed, origin}.write(checkpoint(step).model.weights);
  }
  bool holds(std::int64_t step) const {
    return read_weights(options.export_folder, options.config) == checkpoint(step).model.weights;
  }

  std::string origin = "first";
  Tokenizer tokenizer{"", corpus.alphabet(), corpus.vocabulary()};
};

}  // namespace

TEST_CASE("an export reads back with its shape and its alphabet") {
  const ExportingRun run;
  run.write(7);
  CHECK(run.holds(7));
  const StoredModel model = describe_model(run.options.export_folder);
  CHECK(model.shape.heads == 2);
  CHECK(model.shape.vocabulary == 12);
  CHECK(model.alphabet == run.corpus.alphabet());
  CHECK(Tokenizer{run.options.export_folder, "", 12}.encode("a step.\n") ==
        run.tokenizer.encode("a step.\n"));
  CHECK(std::distance(std::filesystem::directory_iterator{run.options.export_folder}, {}) == 4);
}

TEST_CASE("an export knows its heads without its config.json") {
  const ExportingRun run;
  run.write(7);
  const std::string settings = run.folder.write("new/model/config.json", R"({"n_head":3})");
  CHECK_THROWS_WITH(
      read_weights(run.options.export_folder, describe_model(run.options.export_folder).shape),
      mentions("its n_head is 3, and this model needs 2"));
  std::filesystem::remove(settings);
  CHECK(describe_model(run.options.export_folder).shape.heads == 2);
}

TEST_CASE("only a resumed run replaces files and only those of an export") {
  ExportingRun run;
  run.write(7);
  CHECK_THROWS_WITH(run.write(8), mentions("model.safetensors: it exists"));
  CHECK(run.holds(7));
  run.write(8, true);
  CHECK(run.holds(8));

  const SavedGpt2 published;
  published.read();
  run.options.export_folder = published.folder / "";
  CHECK_THROWS_WITH(run.write(8, true), mentions("model.safetensors: it exists"));
  run.options.export_folder = run.folder / "";
  run.folder.write("config.json", "mine");
  CHECK_THROWS_WITH(run.write(8, true), mentions("config.json: it exists"));
  run.options.export_folder = run.folder / "config.json";
  CHECK_THROWS_WITH(run.write(8), mentions("config.json: it cannot be made a folder"));
  CHECK(contents_of(run.folder / "config.json") == "mine");
}

TEST_CASE("a resumed run leaves the export of another alone") {
  ExportingRun run;
  run.origin = GENERATE("other", "");
  run.write(7);
  run.origin = GENERATE("first", "unknown");
  CHECK_THROWS_WITH(run.write(8, true), mentions("model.safetensors: it exists"));
  CHECK(run.holds(7));
}

TEST_CASE("an export is refused beside a tokenizer that would win over its own") {
  const ExportingRun run;
  const bool is_resumed = GENERATE(false, true);
  std::filesystem::create_directories(run.options.export_folder);
  if (is_resumed) run.write(7);
  run.folder.write("new/model/tokenizer.json", "{}");
  CHECK_THROWS_WITH(run.write(8, is_resumed), mentions("tokenizer.json: it exists"));
}

TEST_CASE("a second writer and weights that are not finite leave an export alone") {
  const ExportingRun run;
  run.write(7);
  Exporter exporter{run.options, run.tokenizer, true, run.origin};
  CHECK_THROWS_WITH(run.write(8, true), mentions("another process"));
  std::vector<float> weights = run.checkpoint(8).model.weights;
  weights[Parameters{run.options.config}.blocks.back().down.weight.offset] = NAN;
  CHECK_THROWS_WITH(exporter.write(weights), mentions("'h.0.mlp.c_proj.weight' is not finite"));
  CHECK(run.holds(7));
}

TEST_CASE("only the leading rank exports") {
  ExportingRun run;
  run.options.world.size = 2;
  run.options.world.rank = 1;
  run.write(7);
  CHECK_FALSE(std::filesystem::exists(run.options.export_folder));
}

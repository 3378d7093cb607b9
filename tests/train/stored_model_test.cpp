#include "restart/stored_model.hpp"

#include "support/catch.hpp"
#include "train/sample_run.hpp"
#include "train/saved_gpt2.hpp"

using namespace train;

namespace {

std::variant<Options, int> parse_flags(const std::vector<std::string>& flags) {
  std::vector<const char*> words{"train"};
  for (const std::string& flag : flags) words.push_back(flag.c_str());
  return parse_options(static_cast<int>(words.size()), words.data());
}

/// Layers, heads, width, context and vocabulary; nothing if the flags are refused.
std::vector<int> shape_from_flags(const std::vector<std::string>& flags) {
  const auto parsed = parse_flags(flags);
  if (!std::holds_alternative<Options>(parsed)) return {};
  const Config& c = std::get<Options>(parsed).config;
  return {c.layers, c.heads, c.width, c.context, c.vocabulary};
}

}  // namespace

TEST_CASE("a checkpoint gives the shape and flags may only shorten the context") {
  const std::string from = "--init-from=tests/train/data/version-1.safetensors";
  CHECK(shape_from_flags({from}) == std::vector{1, 2, 2, 3, 12});
  CHECK(shape_from_flags({from, "--layers=1", "--context=2"}) == std::vector{1, 2, 2, 2, 12});
  for (const char* flag :
       {"--layers=2", "--heads=1", "--width=4", "--context=4", "--preset=tiny"}) {
    CHECK(shape_from_flags({from, flag}).empty());
  }
}

TEST_CASE("a Hugging Face model gives the shape and its heads come from settings or a flag") {
  const SavedGpt2 model{GENERATE(as<std::string>{}, "", "transformer.")};
  model.read();
  const std::string from = "--init-from=" + model.folder / "";
  CHECK(shape_from_flags({from}).empty());
  CHECK(shape_from_flags({from, "--heads=1"}) == std::vector{1, 1, 2, 3, 3});
  model.folder.write("config.json", R"({"n_head":2})");
  CHECK(shape_from_flags({from}) == std::vector{1, 2, 2, 3, 3});
  model.folder.write("config.json", R"({"n_head":"2"})");
  CHECK_THROWS_WITH(parse_flags({from}), mentions("config.json: its n_head is not"));
}

TEST_CASE("the width of stored weights chooses the default preset") {
  CHECK(preset_for({.width = 128}) == "tiny");
  CHECK(preset_for({.layers = 6, .width = 768}) == "gpt2");
  CHECK(preset_for({.width = 1024}) == "gpt2-medium");
  CHECK(preset_for({.width = 4096}) == "gpt2-xl");
}

TEST_CASE("a restart takes its shape from the checkpoint when the first weights are gone") {
  const SampleRun run;
  const std::vector<std::string> flags{"--init-from=" + run.folder / "gone", "--resume",
                                       "--checkpoint=" + run.options.checkpoint};
  CHECK_THROWS_WITH(parse_flags(flags), mentions("gone: No such file"));
  run.save(7);
  CHECK(shape_from_flags(flags) == std::vector{1, 2, 2, 3, 12});
}

TEST_CASE("a run with --load needs something to do and refuses what only training does") {
  const SampleRun run;
  run.save(7);
  const std::string load = "--load=" + run.options.checkpoint;
  CHECK_FALSE(std::get<Options>(parse_flags({load, "--sample=1"})).evaluates);
  CHECK(std::get<Options>(parse_flags({load, "--data=" + run.corpus.path()})).evaluates);
  CHECK(shape_from_flags({load}).empty());
  for (const char* flag :
       {"--steps=5", "--checkpoint=x", "--init-from=x", "--summary=x", "--val-data=x"}) {
    CHECK(shape_from_flags({load, "--sample=1", flag}).empty());
  }
  CHECK(shape_from_flags({load, "--data=x", "--summary=" + run.options.checkpoint}).empty());
}

TEST_CASE("the weights' folder may give the tokenizer and no output may replace that") {
  const SavedGpt2 model;
  model.read();
  const std::string vocabulary = model.folder.write("vocab.json", "{}");
  const std::string from = "--init-from=" + model.folder / "";
  CHECK_FALSE(shape_from_flags({from, "--heads=1", "--tokenizer=" + model.folder / "."}).empty());
  CHECK(shape_from_flags({"--tokenizer=" + vocabulary, "--summary=" + vocabulary}).empty());
}

TEST_CASE("a run starts from another's weights with a new optimizer") {
  const SampleRun first;
  first.save(7);
  SampleRun second{"a tea"};
  second.options.init_from = first.options.checkpoint;
  second.options.config = first.options.config;
  second.options.config.context = GENERATE(3, 2);
  const Checkpoint start = Keeper{second.options, second.corpus}.start();
  CHECK(start.model == ModelState{second.checkpoint(7).model.weights, {}, {}, 0});
  CHECK(start.progress.step == 0);

  std::string bytes = contents_of(first.options.checkpoint);
  bytes[bytes.size() - 5] ^= 1;
  first.folder.write("run.safetensors", bytes);
  CHECK_THROWS_WITH((Keeper{second.options, second.corpus}.start()), mentions("checksum"));
}

TEST_CASE("GPT-2's weights serve a shorter context") {
  SavedGpt2 model;
  model.config.context = 2;
  const std::vector<float> flat = model.read();
  const Parameters parameters{model.config};
  const float* positions = &flat[parameters.positions.offset];
  // The third position must not spill into the gap that follows.
  CHECK(std::vector(positions, positions + 6) == std::vector<float>{0, 1, 2, 3, 0, 0});
}

TEST_CASE("new text is read by the alphabet of the weights") {
  const SampleRun run;
  run.save(7);
  const StoredModel model = describe_model(run.options.checkpoint);
  REQUIRE(model.alphabet == "\n ,.adehnpst");
  Corpus text{run.folder.write("new.txt", "a tea")};
  match_data(text, model);
  std::vector<int> ids(5);
  text.read(0, ids);
  CHECK(ids == std::vector{4, 1, 11, 6, 4});
  CHECK(text.alphabet() == model.alphabet);
  CHECK(text.vocabulary() == 12);

  Corpus other{run.folder.write("other.txt", "a zoo")};
  CHECK_THROWS_WITH(match_data(other, model), mentions("other.txt") && mentions(": 0x7a 0x6f"));
  Corpus tokens{run.folder.write("tokens.bin", std::string(8, '\0'))};
  CHECK_THROWS_WITH(match_data(tokens, model), mentions("learned from text"));
  CHECK_THROWS_WITH(match_data(tokens, {"model", {.vocabulary = 9}, ""}),
                    mentions("add --vocab 9"));
}

TEST_CASE("a stored model that makes no sense is refused with the cause") {
  const auto [from, to, cause] = GENERATE(table<std::string, std::string, std::string>({
      {R"("layers":"1")", R"("layers":"0")", "its number of layers is 0"},
      {R"("heads":"2")", R"("heads":"3")", "3 heads do not divide"},
      {R"("vocabulary":"12")", R"("vocabulary":"11")", "alphabet is larger"},
      {"0a20", "0a0a", "its 'alphabet' cannot be"},
      {"0a20", "0axy", "its 'alphabet' cannot be"},
      {"stepgraph-train", "another-trainer", "neither a checkpoint nor a GPT-2"},
  }));
  const SampleRun run;
  run.save(7);
  std::string bytes = contents_of(run.options.checkpoint);
  const std::string path = run.folder.write("bad", bytes.replace(bytes.find(from), to.size(), to));
  CHECK_THROWS_WITH(describe_model(path), mentions(path) && mentions(cause));
}

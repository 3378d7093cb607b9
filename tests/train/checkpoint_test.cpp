#include <cmath>
#include <functional>

#include "batches.hpp"
#include "support/catch.hpp"
#include "train/sample_run.hpp"

using namespace train;

namespace {

bool is_refused_by_name(const SampleRun& run, const RunDescription& description) {
  try {
    read_checkpoint(run.options.checkpoint, description);
  } catch (const std::runtime_error& error) {
    return std::string{error.what()}.starts_with(run.options.checkpoint + ": ");
  }
  return false;
}

/// Replaces some text of the checkpoint by as much other text, and mends the checksum.
void rewrite(const SampleRun& run, const std::string& from, const std::string& to) {
  std::string bytes = contents_of(run.options.checkpoint);
  bytes.replace(bytes.find(from), from.size(), to);
  bytes.resize(bytes.size() - 4);
  run.folder.write("run.safetensors", with_checksum(bytes));
}

void require_refusal(const SampleRun& run, const std::string& cause) {
  const std::string before = contents_of(run.options.checkpoint);
  CHECK_THROWS_WITH((Keeper{run.options, run.corpus}.start()),
                    mentions(run.options.checkpoint) && mentions(cause));
  CHECK(contents_of(run.options.checkpoint) == before);
}

}  // namespace

TEST_CASE("a run starts afresh until it has a checkpoint and then resumes") {
  const SampleRun run;
  Keeper keeper{run.options, run.corpus};
  Checkpoint fresh;
  fresh.progress.random_seed = run.options.seed;
  CHECK(keeper.start() == fresh);
  Checkpoint saved = run.checkpoint(5);
  if (GENERATE(false, true)) saved.progress.losses.best_validation.reset();
  keeper.save(saved);
  CHECK(keeper.start() == saved);
}

TEST_CASE("a checkpoint of format version 1 opens") {
  SampleRun run;
  run.options.checkpoint = "tests/train/data/version-1.safetensors";
  run.options.keeps_best = GENERATE(false, true);
  const Resumed resumed = run.read();
  CHECK(resumed.checkpoint == run.checkpoint(7));
  CHECK(resumed.changes.empty());
}

TEST_CASE("a checkpoint is refused if it is cut or has a bit flipped anywhere") {
  const SampleRun run;
  const RunDescription description{run.options, run.corpus};
  run.save(7);
  const std::string whole = contents_of(run.options.checkpoint);
  std::fstream file{run.options.checkpoint, std::ios::in | std::ios::out | std::ios::binary};
  const auto put = [&](std::size_t at, int byte) {
    file.seekp(static_cast<std::streamoff>(at)).put(static_cast<char>(byte)).flush();
  };
  // Every byte takes one flip, and neighbours take different bits.
  for (std::size_t at = 0; at < whole.size(); ++at) {
    put(at, whole[at] ^ (1 << at % 8));
    if (!is_refused_by_name(run, description)) FAIL("a flip in byte " << at << " passed");
    put(at, whole[at]);
  }
  REQUIRE(run.read().checkpoint == run.checkpoint(7));
  for (std::size_t size = whole.size(); size-- > 0;) {
    std::filesystem::resize_file(run.options.checkpoint, size);
    if (!is_refused_by_name(run, description)) FAIL("a cut to " << size << " bytes passed");
  }
}

TEST_CASE("a checkpoint with a sound checksum and unsound contents is refused") {
  const auto [from, to, cause] = GENERATE(table<std::string, std::string, std::string>({
      {R"("version":"1")", R"("version":"2")", "its format version is 2"},
      {"stepgraph-train", "another-trainer", "not a checkpoint"},
      {R"("step":"17")", R"("step":"-7")", "its 'step' cannot be '-7'"},
      {R"("step":"17")", R"("step":"1x")", "its 'step' cannot be '1x'"},
      {R"("updates")", R"("Updates")", "has no 'updates'"},
      {"mean.wpe", "mean.xyz", "no tensor 'mean.wpe.weight'"},
      {"F32", "I32", "is not F32"},
      {"[6,2]", "[2,6]", "is [2, 6], and this model needs [6, 2]"},
  }));
  const SampleRun run;
  run.save(17);
  rewrite(run, from, to);
  require_refusal(run, cause);
}

TEST_CASE("a checkpoint of another run is refused with what differs") {
  using Change = std::function<void(Options&)>;
  const auto [change, cause] = GENERATE(table<Change, std::string>({
      {[](Options& o) { o.config.layers = 2; }, "layers was 1 and is now 2"},
      {[](Options& o) { o.config.heads = 1; }, "heads was 2 and is now 1"},
      {[](Options& o) { o.config.width = 4; }, "width was 2 and is now 4"},
      {[](Options& o) { o.config.context = 4; }, "context was 3 and is now 4"},
      {[](Options& o) { o.config.vocabulary = 99; }, "vocabulary was 12 and is now 99"},
      {[](Options& o) { o.seed = 1; }, "seed was 18446744073709551557 and is now 1"},
      {[](Options& o) { o.recipe.steps = 6; }, "step 7, which is past --steps 6"},
      {[](Options& o) { o.resume = false; }, "add --resume"},
  }));
  SampleRun run;
  run.save(7);
  change(run.options);
  require_refusal(run, cause);
}

TEST_CASE("a checkpoint of other data is refused") {
  const auto [text, cause] = GENERATE(table<std::string, std::string>({
      {"a step, and then a pets.\n", "data_crc32 was"},
      {"a step, and then a step.\n\n", "data_tokens was 25 and is now 26"},
      {"a step- and then a step.\n", "the alphabet differs"},
  }));
  const SampleRun first;
  first.save(7);
  SampleRun second{text};
  second.options.checkpoint = first.options.checkpoint;
  require_refusal(second, cause);
}

TEST_CASE("the recipe may change on resuming and each change is told") {
  SampleRun run;
  run.save(7);
  run.options.mode = "eager";
  run.options.config.batch = 8;
  run.options.recipe.micro_batches = 1;
  run.options.init_from = "/no/such/model";
  CHECK(run.read().changes.empty());
  run.options.recipe.steps = 40;
  run.options.config.batch = 16;
  CHECK(run.read().changes == std::vector<std::string>{"sequences_per_step was 8 and is now 16",
                                                       "steps was 20 and is now 40"});
  CHECK(Keeper{run.options, run.corpus}.start() == run.checkpoint(7));
}

TEST_CASE("a change to the optimizer is told unless the checkpoint does not record it") {
  SampleRun run;
  run.save(7);
  Recipe& recipe = run.options.recipe;
  recipe.beta1 = recipe.beta2 = recipe.epsilon = 0.5F;
  recipe.weight_decay = recipe.clip_norm = recipe.final_share = 0;
  CHECK(run.read().changes ==
        std::vector<std::string>{"beta1 was 0.9 and is now 0.5", "beta2 was 0.99 and is now 0.5",
                                 "clip_norm was 1 and is now 0", "epsilon was 1e-08 and is now 0.5",
                                 "final_share was 0.1 and is now 0",
                                 "weight_decay was 0.1 and is now 0"});
  run.options.checkpoint = "tests/train/data/version-1.safetensors";
  CHECK(run.read().changes.empty());
}

TEST_CASE("a model too deep for its checkpoint to be read is refused at the start") {
  SampleRun run;
  run.options.config.layers = RunDescription::most_layers;
  run.save(7);
  CHECK(run.read().checkpoint == run.checkpoint(7));
  ++run.options.config.layers;
  CHECK_THROWS_WITH((Keeper{run.options, run.corpus}), mentions("at most 200 layers"));
}

TEST_CASE("a step's sequences do not depend on how they are divided") {
  std::string text;
  for (int i = 0; i < 100; ++i) text += std::to_string(i);
  const SampleRun run{text};
  Config config = run.options.config;
  Batches halves{run.corpus, config, 2, 5, 1};
  const int tokens = config.tokens();
  config.batch *= 2;
  Batches whole{run.corpus, config, 1, 5, 1};
  whole.training(0);
  const auto wanted = whole.training(9);
  const auto divided = halves.training(9);
  CHECK(std::ranges::equal(divided.first(tokens), wanted.first(tokens)));
  CHECK(std::ranges::equal(divided.subspan(2 * tokens, tokens), wanted.subspan(tokens, tokens)));
}

TEST_CASE("a model that is not finite never replaces a checkpoint") {
  const SampleRun run;
  run.save(7);
  Checkpoint spoiled = run.checkpoint(8);
  const Parameter last = Parameters{run.options.config}.blocks.back().down.weight;
  spoiled.model.variance[last.offset + last.size() - 1] = INFINITY;
  CHECK_THROWS_WITH((Keeper{run.options, run.corpus}.save(spoiled)),
                    mentions("'variance.h.0.mlp.c_proj.weight' is not finite after step 8"));
  CHECK(run.read().checkpoint == run.checkpoint(7));
}

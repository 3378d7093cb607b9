#include "options.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <map>

#include "ranks_option.hpp"

namespace train {
namespace {

/// The build writes it beside the libraries.
std::string default_corpus() {
  std::error_code ignored;
  const auto program = std::filesystem::read_symlink("/proc/self/exe", ignored);
  return program.parent_path().parent_path() / "lib/stepgraph/corpus.txt";
}

/// Unlike CLI::Range, this refuses NaN, and keeps the help text short.
CLI::Validator between(double low, double high) {
  return {[=](std::string& text) {
            double value = 0;
            if (CLI::detail::lexical_cast(text, value) && value >= low && value <= high) {
              return std::string{};
            }
            return fmt::format("'{}' is not a number from {} to {}", text, low, high);
          },
          ""};
}

/// Finds out now, not after hours of training, that a result cannot be written.
CLI::Validator writable() {
  return {[](std::string& path) {
            std::error_code ignored;
            const auto folder = std::filesystem::absolute(path, ignored).parent_path();
            const bool exists = access(path.c_str(), F_OK) == 0;
            const bool can_write = !std::filesystem::is_directory(path, ignored) &&
                                   access(exists ? path.c_str() : folder.c_str(), W_OK) == 0;
            return can_write ? std::string{} : fmt::format("cannot write {}", path);
          },
          ""};
}

/// A slip on the command line must not let one output replace a checkpoint or an input.
void require_separate_files(const Options& options) {
  const std::pair<const char*, std::string> files[] = {{"--data", options.data},
                                                       {"--init-from", options.init_from},
                                                       {"--checkpoint", options.checkpoint},
                                                       {"--metrics", options.metrics},
                                                       {"--summary", options.summary},
                                                       {"--dot", options.dot},
                                                       {"--plan", options.plan}};
  std::map<std::filesystem::path, const char*> flags;
  for (const auto& [flag, path] : files) {
    std::error_code error;
    if (path.empty() || std::filesystem::is_other(path, error)) continue;
    const auto real = std::filesystem::weakly_canonical(std::filesystem::absolute(path), error);
    if (const auto [other, is_new] = flags.emplace(real, flag); !is_new && !error) {
      throw CLI::ValidationError{fmt::format("{} and {} are both {}", other->second, flag, path)};
    }
  }
}

}  // namespace

std::variant<Options, int> parse_options(int argc, const char* const* argv) {
  constexpr double many = 1e15;
  Options options;
  std::string format = "auto";
  std::optional<std::int64_t> steps;
  std::optional<int> batch;
  std::optional<float> rate;
  bool records_history = false;
  int fake_size = 0;
  int fake_rank = 0;
  const std::map<std::string, Format> formats{{"auto", Format::automatic},
                                              {"text", Format::text},
                                              {"llm.c", Format::llmc},
                                              {"nanogpt", Format::nanogpt}};

  CLI::App app{"Trains a GPT, with each whole iteration replayed as one CUDA graph.",
               "stepgraph-train"};
  app.set_version_flag("--version", "stepgraph-train " STEPGRAPH_VERSION);
  app.failure_message([](const CLI::App*, const CLI::Error& error) {
    return fmt::format("stepgraph-train: {}\n", error.what());
  });
  const auto with_default = [&](const char* name, auto& value, const char* help) {
    return app.add_option(name, value, help)->capture_default_str();
  };
  const auto file = [&](const char* name, std::string& path, const char* help) {
    return app.add_option(name, path, help)->type_name("FILE");
  };

  file("--data", options.data, "Text, or llm.c or nanoGPT tokens (default: stepgraph's own text)");
  with_default("--data-format", format, "auto takes a headerless .bin file as nanogpt")
      ->transform(CLI::IsMember(formats, CLI::ignore_case));
  app.add_option("--vocab", options.vocabulary, "A token file's vocabulary (default: by format)")
      ->check(between(1, 1 << 20));
  with_default("--preset", options.preset, "The model's size")
      ->transform(CLI::IsMember({"tiny", "small", "gpt2"}, CLI::ignore_case));
  with_default("--mode", options.mode, "plain-graph captures with bare CUDA calls")
      ->transform(CLI::IsMember({"graph", "plain-graph", "eager"}, CLI::ignore_case));
  app.add_option("--steps", steps, "Optimizer steps (default: by preset)")->check(between(1, many));
  with_default("--seed", options.seed, "For weights, batches and dropout")->check(between(0, 2e19));
  with_default("--dropout", options.config.dropout, "Dropout probability")->check(between(0, .99));
  app.add_option("--batch", batch, "Sequences in a micro-batch (default: by preset)")
      ->check(between(1, 4096));
  with_default("--accumulate", options.recipe.micro_batches, "Micro-batches in a step")
      ->check(between(1, 1024));
  app.add_option("--learning-rate", rate, "The schedule's peak (default: by preset)")
      ->check(between(0, 1e3));
  with_default("--warmup-steps", options.recipe.warm_up_steps, "Steps until the peak rate")
      ->check(between(0, many));
  with_default("--val-every", options.validate_every, "Steps between validations; 0: at the end")
      ->check(between(0, many));
  with_default("--val-batches", options.validation_batches, "At most this many in a validation")
      ->check(between(1, 1e9));
  with_default("--log-every", options.log_every, "Steps between progress lines")
      ->check(between(1, many));
  with_default("--sample", options.sample_tokens, "Tokens to generate after training")
      ->check(between(0, 1e9));
  app.add_option("--prompt", options.prompt, "What the sample starts with");
  with_default("--temperature", options.temperature, "Of the sample; 0 takes the likeliest token")
      ->check(between(0, 1e3));
  app.add_option("--device", options.device, "The GPU to use (default: by local rank)")
      ->check(between(0, 255));
  app.add_option("--deadline", options.deadline_s,
                 "Seconds that a step or a rank may stall (default: 600 with ranks, else none)")
      ->check(between(1e-3, 1e9));
  app.add_option("--fake-world", fake_size, "Run one rank of this many alone, with a snapshot")
      ->check(between(1, 1 << 20));
  app.add_option("--fake-rank", fake_rank, "That rank (default: 0)")->check(between(0, 1 << 20));
  app.add_option("--inject-nan", options.nan_step, "Spoil the last rank's gradient at this step")
      ->check(between(1, many));
  file("--checkpoint", options.checkpoint, "Save the run: on a period, on a signal and at the end")
      ->check(writable());
  with_default("--checkpoint-every", options.checkpoint_every, "Steps in that period; 0: none")
      ->check(between(0, many));
  app.add_flag("--resume", options.resume, "Go on from the checkpoint, if it exists yet");
  app.add_option("--init-from", options.init_from,
                 "Start from a Hugging Face GPT-2; makes gpt2 the default preset")
      ->type_name("PATH");
  file("--metrics", options.metrics, "Write each step's loss as JSON Lines")->check(writable());
  file("--summary", options.summary, "Write the run's figures as JSON")->check(writable());
  file("--dot", options.dot, "Write the training graph for Graphviz")->check(writable());
  file("--plan", options.plan, "Write a picture of its temporaries, as SVG")->check(writable());
  app.add_flag("!--no-checks", options.checks, "Turn off stepgraph's hazard checks and audits");
  app.add_flag("--verify", options.verify,
               "Do the last step both eagerly and as a graph, and compare");
  app.add_flag("--profile", options.profiles, "Time the last step's kernels, and print a report")
      ->excludes("--verify");
  app.add_flag("!--no-reorder", options.reorders, "Keep the graph's kernels in one chain");
  with_default("--offload-every", options.offload_every, "Steps between pauses of all GPU memory")
      ->check(between(0, many));
  app.add_flag("--record-memory-history", records_history,
               "Write memory snapshots: at each progress line, at the end, and if memory runs out");
  file("--memory-snapshot-path", options.snapshot_path,
       "The same, to this name plus _RANK (default: snapshot.pickle)")
      ->check(writable());
  stepgraph::text::add_ranks_option(app, "--profile-ranks", options.profile_ranks,
                                    "The ranks that do so (default: all)");

  try {
    app.parse(argc, argv);
    records_history |= fake_size > 0;
    if (records_history && options.snapshot_path.empty()) options.snapshot_path = "snapshot.pickle";
    const auto require = [&](const char* flag, bool holds, const char* needed) {
      if (app.count(flag) > 0 && !holds)
        throw CLI::ValidationError{fmt::format("{} needs {}", flag, needed)};
    };
    for (const char* flag : {"--dot", "--plan"}) {
      require(flag, options.mode == "graph" && steps.value_or(4) >= 4,
              "--mode graph, and 4 steps or more");
    }
    for (const char* flag : {"--resume", "--checkpoint-every"}) {
      require(flag, !options.checkpoint.empty(), "--checkpoint");
    }
    require("--init-from", !options.init_from.empty(), "a path");
    if (!options.init_from.empty() && app.count("--preset") == 0) options.preset = "gpt2";
    require_separate_files(options);
    require("--profile", options.mode == "graph", "--mode graph");
    require("--verify", options.mode != "plain-graph", "--mode graph or eager");
    require("--profile-ranks", !options.snapshot_path.empty(), "--record-memory-history");
    require("--fake-rank", fake_rank < fake_size, "a larger --fake-world");
    require("--fake-world", options.checkpoint.empty(), "a run without --checkpoint");
    options.world = fake_size > 0 ? stepgraph::World::fake(fake_size, fake_rank)
                                  : stepgraph::World::from_environment();
    const bool is_plain = options.mode == "plain-graph";
    require("--deadline", !is_plain, "--mode graph or eager");
    require("--mode", !is_plain || options.world.size == 1, "a single rank to be plain-graph");
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  Preset preset = preset_named(options.preset);
  preset.config.dropout = options.config.dropout;
  preset.config.batch = batch.value_or(preset.config.batch);
  preset.recipe.steps = steps.value_or(preset.recipe.steps);
  preset.recipe.peak_rate = rate.value_or(preset.recipe.peak_rate);
  preset.recipe.micro_batches = options.recipe.micro_batches;
  preset.recipe.warm_up_steps = options.recipe.warm_up_steps;
  options.config = preset.config;
  options.recipe = preset.recipe;
  options.format = formats.at(format);
  if (options.data.empty()) options.data = default_corpus();
  if (options.world.size > 1 && !options.deadline_s) options.deadline_s = 600;
  if (options.world.is_fake) options.profile_ranks.clear();
  if (!options.leads()) {
    options.metrics = options.summary = options.dot = options.plan = "";
    options.sample_tokens = 0;
  }
  return options;
}

}  // namespace train

// stepgraph-train: a GPT trainer in which each whole iteration is one CUDA graph. The loop is in
// trainer.hpp.
#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <utility>

#include "data/summary.hpp"
#include "drivers.hpp"
#include "generate.hpp"
#include "inference.hpp"
#include "peak.hpp"
#include "restart/exporter.hpp"
#include "trainer.hpp"

namespace train {
namespace {

void report(const std::exception& error) {
  std::fflush(stdout);
  std::fprintf(stderr, "stepgraph-train: %s\n", error.what());
}

sg::ContextOptions context_options(const Options& options) {
  sg::ContextOptions context;
  context.device = options.device ? *options.device : options.world.device();
  if (options.deadline_s) context.deadline = sg::Seconds{*options.deadline_s};
  return context;
}

std::string card_name(const sg::Context& gpu) {
  cudaDeviceProp card{};
  return cudaGetDeviceProperties(&card, gpu.device()) == cudaSuccess ? card.name : "";
}

void record_history(sg::Context& gpu, const Options& options) {
  sg::HistoryOptions history;
  history.path = options.snapshot_path;
  history.every_steps = options.log_every;
  history.ranks = options.profile_ranks;
  history.rank = options.world.rank;
  gpu.record_history(history);
}

template <class Driver>
Ending run_loop(const Job& job, const Progress& start) {
  Trainer<Driver> trainer{job};
  // Destructors wait for the device, which after these two errors may never be done.
  try {
    return trainer.run(start);
  } catch (const sg::DeadlineError& error) {
    report(error);
  } catch (const sg::RankError& error) {
    report(error);
  }
  std::_Exit(1);
}

int run(Options options, Monitor::Clock::time_point process_start) {
  if (!options.load.empty()) return run_inference(options, context_options);
  if (!options.leads() && std::freopen("/dev/null", "w", stdout) == nullptr) return 1;
  Corpus corpus{options};
  if (options.stored) match_data(corpus, *options.stored);
  fit_vocabulary(options.config, corpus.vocabulary());
  require_valid(options.config, options.layout.parts);
  Batches batches{corpus,
                  options.config,
                  options.recipe.micro_batches,
                  options.seed,
                  options.validation_batches,
                  options.layout.replica(),
                  options.layout.replicas};
  const Tokenizer tokenizer{options.tokenizer, corpus.alphabet(), corpus.vocabulary()};
  std::vector<int> prompt = tokenizer.encode(options.prompt);
  if (prompt.empty()) corpus.read(0, {&prompt.emplace_back(), 1});
  Keeper keeper{options, corpus};
  Checkpoint start = keeper.start();
  Exporter exporter{options, tokenizer, start.progress.step > 0, keeper.origin()};
  std::fflush(stdout);

  sg::Context gpu{context_options(options)};
  if (!options.snapshot_path.empty()) record_history(gpu, options);
  if (!options.peak_tflops) options.peak_tflops = peak_tflops_of(card_name(gpu));
  Team team{gpu, options};
  team.require_same_start(corpus, start);
  const auto owned_model = team.make_model(std::exchange(start.model, {}));
  Gpt& model = *owned_model;
  fmt::print("{}: {} parameters; {} tokens with a vocabulary of {}\n", options.preset,
             Parameters{options.config}.count(), corpus.size(), corpus.vocabulary());
  fmt::print("{}\n", summarize_data(corpus, batches));
  Monitor monitor{options, process_start, start.progress};
  const auto loop = options.mode == "plain-graph" ? run_loop<PlainDriver> : run_loop<LibraryDriver>;
  Ending ending = loop({options, gpu, team, model, batches, monitor, keeper}, start.progress);
  if (ending.signal != 0) {
    fmt::print("stopped by {} after step {}; --resume goes on from there\n",
               ending.signal == SIGINT ? "SIGINT" : "SIGTERM", ending.step);
    return 128 + ending.signal;
  }

  const std::vector<float> weights = team.download_weights(model);
  team.require_same_weights(model, weights);
  ending.memory.optimizer_bytes = model.optimizer_bytes();
  exporter.write(weights);
  monitor.finish(weights, ending.memory);
  if (options.sample_tokens > 0) {
    fmt::print("\n{}\n", tokenizer.decode(generate(gpu, model, options, tokenizer.size(), prompt)));
  }
  return 0;
}

}  // namespace
}  // namespace train

int main(int argc, char** argv) {
  const auto process_start = train::Monitor::Clock::now();
  try {
    const auto parsed = train::parse_options(argc, argv);
    if (const int* exit_code = std::get_if<int>(&parsed)) return *exit_code;
    return train::run(std::get<train::Options>(parsed), process_start);
  } catch (const std::exception& error) {
    train::report(error);
    return 1;
  }
}

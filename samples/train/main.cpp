// stepgraph-train: a GPT trainer in which each whole iteration is one CUDA graph.
#include <fmt/format.h>

#include <cstdio>
#include <exception>
#include <utility>

#include "batches.hpp"
#include "drivers.hpp"
#include "generate.hpp"
#include "gpt.hpp"
#include "restart/boundary.hpp"
#include "restart/keeper.hpp"

namespace train {
namespace {

/// Hands the GPU's memory back and takes it again, as a reinforcement-learning loop does around
/// generation.
void offload(sg::Context& gpu, const Gpt& model) {
  for (const std::string& tag : gpu.tags()) {
    gpu.pause(tag, tag == Gpt::gradients_tag ? sg::Contents::drop : sg::Contents::keep);
  }
  for (const std::string& tag : gpu.tags()) gpu.resume(tag);
  gpu.declare_rewritten(model.state().grads);
}

void record_history(sg::Context& gpu, const Options& options) {
  sg::HistoryOptions history;
  history.path = options.snapshot_path;
  history.every_steps = options.log_every;
  history.ranks = options.profile_ranks;
  gpu.record_history(history);
}

/// Thrown when a signal has stopped the run, once its checkpoint is on disk.
struct Stopped {
  int signal;
  std::int64_t step;
};

template <class Driver>
MemoryFigures run_loop(sg::Context& gpu, const Options& options, Gpt& model, Batches& batches,
                       Monitor& monitor, Keeper& keeper, const Progress& start) {
  const Recipe& recipe = options.recipe;
  const int tokens = options.config.tokens();
  Driver driver{gpu, options};
  typename Driver::Input batch{driver.runtime(), {recipe.micro_batches, 2, tokens}, "batch"};
  typename Driver::Input val_batch{driver.runtime(), {2, tokens}, "validation batch"};
  typename Driver::Value rate{driver.runtime(), "learning rate"};
  typename Driver::Output loss{driver.runtime(), "loss"};
  typename Driver::Output val_loss{driver.runtime(), "validation loss"};

  auto training = driver.make_step("step", [&](sg::Queue& q, sg::Random random) {
    sg::copy(q, loss.tensor(), model.backpropagate(q, batch.tensor(), random));
    model.update(q, recipe, rate.tensor());
  });
  auto validation = driver.make_step("validate", [&](sg::Queue& q, sg::Random) {
    sg::copy(q, val_loss.tensor(), model.evaluate(q, val_batch.tensor()));
  });
  const auto validate = [&](std::int64_t done) {
    for (int i = 0; i < batches.validation_count(); ++i) {
      val_batch.set(batches.validation(i));
      validation.run();
    }
    double total = 0;
    for (const auto result : val_loss.flush()) total += result.value;
    monitor.add_validation(done, total / batches.validation_count());
  };
  const auto checkpoint = [&](std::int64_t done) {
    driver.audit(training);
    const sg::StepState state = training.state();
    keeper.save({model.download(gpu), {done, state.iteration, state.seed, monitor.settle()}});
    monitor.restart_clock();
  };

  training.restore({start.random_iteration, start.random_seed});
  if (start.step == recipe.steps) validate(start.step);  // Only the summary is left to do.
  const Boundary boundary{options};
  monitor.restart_clock();
  for (std::int64_t done = start.step + 1; done <= recipe.steps; ++done) {
    batch.set(batches.training(done - 1));
    rate.set(recipe.rate_at(done - 1));
    driver.run(training, done == recipe.steps);
    if (options.offload_every > 0 && done % options.offload_every == 0) offload(gpu, model);

    const Decision decision = boundary.decide(done);
    if (!decision.checkpoint && !monitor.ends_window(done)) continue;
    for (const auto [step, value] : loss.flush()) monitor.add_loss(step, value);
    monitor.end_window(done);
    if (monitor.wants_validation(done)) validate(done);
    if (decision.checkpoint) checkpoint(done);
    if (decision.stop_signal != 0) throw Stopped{decision.stop_signal, done};
  }
  if (!options.snapshot_path.empty()) gpu.write_snapshot(options.snapshot_path);
  return driver.finish(training);
}

void run(Options options, Monitor::Clock::time_point process_start) {
  const Corpus corpus{options.data, options.format, options.vocabulary};
  fit_vocabulary(options.config, corpus.vocabulary());
  Batches batches{corpus, options.config, options.recipe.micro_batches, options.seed,
                  options.validation_batches};
  std::vector<int> prompt = corpus.encode(options.prompt);
  if (prompt.empty()) corpus.read(0, {&prompt.emplace_back(), 1});
  Keeper keeper{options, corpus};
  Checkpoint start = keeper.start();
  std::fflush(stdout);

  sg::Context gpu{options.device};
  if (!options.snapshot_path.empty()) record_history(gpu, options);
  Gpt model{gpu, options.config, options.seed};
  model.upload(gpu, std::exchange(start.model, {}));
  fmt::print("{}: {} parameters; {} tokens with a vocabulary of {}\n", options.preset,
             model.parameters().size, corpus.size(), corpus.vocabulary());
  Monitor monitor{options, process_start, start.progress};
  const auto loop = options.mode == "plain-graph" ? run_loop<PlainDriver> : run_loop<LibraryDriver>;
  const MemoryFigures memory = loop(gpu, options, model, batches, monitor, keeper, start.progress);
  monitor.finish(gpu.download(model.state().weights), memory);

  if (options.sample_tokens == 0) return;
  fmt::print("\n{}\n", corpus.decode(generate(gpu, model, options, corpus.vocabulary(), prompt)));
}

}  // namespace
}  // namespace train

int main(int argc, char** argv) {
  const auto process_start = train::Monitor::Clock::now();
  try {
    const auto parsed = train::parse_options(argc, argv);
    if (const int* exit_code = std::get_if<int>(&parsed)) return *exit_code;
    train::run(std::get<train::Options>(parsed), process_start);
    return 0;
  } catch (const train::Stopped& stop) {
    fmt::print("stopped by {} after step {}; --resume goes on from there\n",
               stop.signal == SIGINT ? "SIGINT" : "SIGTERM", stop.step);
    return 128 + stop.signal;
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::fprintf(stderr, "stepgraph-train: %s\n", error.what());
    return 1;
  }
}

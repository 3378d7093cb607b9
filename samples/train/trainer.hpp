// The training loop. `Driver` is one of those in drivers.hpp.
#pragma once

#include <cmath>
#include <optional>

#include "batches.hpp"
#include "monitor.hpp"
#include "restart/boundary.hpp"
#include "restart/keeper.hpp"
#include "team.hpp"

namespace train {

/// What the loop works with.
struct Job {
  const Options& options;
  sg::Context& gpu;
  Team& team;
  Gpt& model;
  Batches& batches;
  Monitor& monitor;
  Keeper& keeper;
};

struct Ending {
  std::int64_t step = 0;
  int signal = 0;  ///< The one that stopped the run, once its checkpoint was on disk; or 0.
  MemoryFigures memory{};
};

template <class Driver>
class Trainer : Job {
 public:
  explicit Trainer(const Job& job) : Job{job} {}

  Ending run(const Progress& start) {
    training_.restore({start.random_iteration, start.random_seed});
    if (start.step == recipe_.steps) validate(start.step);  // Only the summary is left to do.
    const Boundary boundary{options};
    monitor.restart_clock();
    for (std::int64_t done = start.step + 1; done <= recipe_.steps; ++done) {
      batch_.set(batches.training(done - 1));
      rate_.set(recipe_.rate_at(done - 1));
      if (spoils_) spoiler_.set(done == options.nan_step ? NAN : 0);
      driver_.run(training_, done == recipe_.steps);
      if (options.offload_every > 0 && done % options.offload_every == 0) offload();

      const bool ends_window = monitor.ends_window(done);
      const Decision decision =
          boundary.decide(done, [&](int own) { return team.agree_on_signal(own, ends_window); });
      if (ends_window || decision.checkpoint) log(done);
      const bool is_best =
          monitor.wants_validation(done) && keeper.add_validation(done, validate(done));
      if (decision.checkpoint || is_best) checkpoint(done);
      if (decision.stop_signal != 0) return {done, decision.stop_signal};
    }
    if (!options.snapshot_path.empty()) gpu.write_snapshot(options.snapshot_path);
    return {recipe_.steps, 0, driver_.finish(training_)};
  }

 private:
  /// The body of the graph.
  void iterate(sg::Queue& q, sg::Random random) {
    const Floats spoiler = spoils_ ? spoiler_.tensor() : Floats{};
    sg::copy(q, loss_.tensor(), team.backpropagate(q, model, batch_.tensor(), random, spoiler));
    team.update(q, model, rate_.tensor(), norm_.tensor());
  }

  void log(std::int64_t done) {
    const auto norms = norm_.flush();
    for (auto norm = norms.begin(); const auto [step, loss] : loss_.flush()) {
      monitor.add_loss(step, loss, (norm++)->value);
    }
    monitor.end_window(done);
  }

  double validate(std::int64_t done) {
    for (int i = 0; i < batches.validation_count(); ++i) {
      if (!team.takes(i)) continue;
      val_batch_.set(batches.validation(i));
      validation_.run();
    }
    double total = 0;
    for (const auto result : val_loss_.flush()) total += result.value;
    const double loss = team.sum(total) / batches.validation_count();
    monitor.add_validation(done, loss);
    return loss;
  }

  void checkpoint(std::int64_t done) {
    driver_.audit(training_);
    const sg::StepState state = training_.state();
    ModelState whole = team.download(model);
    if (options.leads()) {
      keeper.save({std::move(whole), {done, state.iteration, state.seed, monitor.settle()}});
    }
    monitor.restart_clock();
  }

  /// Hands the GPU's memory back and takes it again, as a reinforcement-learning loop does around
  /// generation.
  void offload() {
    for (const std::string& tag : gpu.tags()) {
      gpu.pause(tag, tag == Gpt::gradients_tag ? sg::Contents::drop : sg::Contents::keep);
    }
    for (const std::string& tag : gpu.tags()) gpu.resume(tag);
    gpu.declare_rewritten(model.state().grads);
  }

  const Recipe& recipe_ = options.recipe;
  int tokens_ = options.config.tokens();
  bool spoils_ = options.nan_step > 0 && options.world.rank == options.world.size - 1;
  Driver driver_{gpu, options};
  typename Driver::Input batch_{driver_.runtime(), {recipe_.micro_batches, 2, tokens_}, "batch"};
  typename Driver::Input val_batch_{driver_.runtime(), {2, tokens_}, "validation batch"};
  typename Driver::Value rate_{driver_.runtime(), "learning rate"};
  typename Driver::Value spoiler_{driver_.runtime(), "injected NaN"};
  typename Driver::Output loss_{driver_.runtime(), "loss"};
  typename Driver::Output norm_{driver_.runtime(), "gradient norm"};
  typename Driver::Output val_loss_{driver_.runtime(), "validation loss"};
  typename Driver::Step training_ =
      driver_.make_step("step", [this](sg::Queue& q, sg::Random random) { iterate(q, random); });
  typename Driver::Step validation_ =
      driver_.make_step("validate", [this](sg::Queue& q, sg::Random) {
        sg::copy(q, val_loss_.tensor(), model.evaluate(q, val_batch_.tensor()));
      });
};

}  // namespace train

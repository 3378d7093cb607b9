#include "restart/keeper.hpp"

#include <fmt/format.h>

#include <stdexcept>

namespace train {

Keeper::Keeper(const Options& options, const Corpus& corpus)
    : options_{options}, kept_{options.checkpoint} {
  if (options.checkpoint.empty()) return;
  if (options.config.layers > RunDescription::most_layers) {
    throw std::runtime_error{fmt::format("a checkpoint holds at most {} layers, and not {}",
                                         RunDescription::most_layers, options.config.layers)};
  }
  if (options.leads()) file_.emplace(options.checkpoint);
  run_.emplace(options, corpus);
}

Checkpoint Keeper::start() {
  if (run_ && std::filesystem::exists(options_.checkpoint)) return resume(*run_);
  if (options_.keeps_best) kept_.require_no_best();
  if (options_.keep_last > 0) kept_.require_no_steps();
  if (options_.resume) fmt::print("{} does not exist yet: starting afresh\n", options_.checkpoint);

  Checkpoint fresh;
  fresh.progress.random_seed = options_.seed;
  if (options_.init_from.empty()) return fresh;
  fresh.model.weights = read_weights(options_.init_from, options_.config);
  if (run_) run_->begin_with(fresh.model.weights);
  fmt::print("starting from the weights in {}\n", options_.init_from);
  return fresh;
}

Checkpoint Keeper::resume(RunDescription& run) {
  const std::string& path = options_.checkpoint;
  if (!options_.resume) {
    throw std::runtime_error{
        fmt::format("{}: it exists; add --resume to go on from it, or choose another name", path)};
  }
  Resumed resumed = read_checkpoint(path, run);
  const std::int64_t step = resumed.checkpoint.progress.step;
  if (step > options_.recipe.steps) {
    throw std::runtime_error{fmt::format("{}: it is at step {}, which is past --steps {}", path,
                                         step, options_.recipe.steps)};
  }
  run.origin = resumed.origin;
  // Only the leading rank looks, because it may be removing some by the time that others would.
  if (file_ && options_.keep_last > 0) {
    for (const std::int64_t kept : kept_.steps()) require_own_checkpoint(kept_.of_step(kept), run);
  }
  // A kill may have come between the checkpoint and its other names. The best loss is the same
  // before and after they are made up for, so other ranks may read it meanwhile.
  if (options_.keeps_best && std::filesystem::exists(kept_.best())) {
    require_own_checkpoint(kept_.best(), run);
    best_loss_ = read_val_loss(kept_.best(), run);
  }
  if (resumed.val_loss) add_validation(step, *resumed.val_loss);
  keep(step);

  fmt::print("resuming from {} after step {}\n", path, step);
  for (const std::string& change : resumed.changes) fmt::print("note: {}\n", change);
  return std::move(resumed.checkpoint);
}

bool Keeper::add_validation(std::int64_t step, double loss) {
  validation_.emplace(step, loss);
  if (!options_.keeps_best || (best_loss_ && loss >= *best_loss_)) return false;
  best_loss_ = loss;
  best_step_ = step;
  return true;
}

void Keeper::save(const Checkpoint& checkpoint) {
  if (!file_ || !run_) return;
  const std::int64_t step = checkpoint.progress.step;
  std::optional<double> val_loss;
  if (validation_ && validation_->first == step) val_loss = validation_->second;
  write_checkpoint(*file_, *run_, checkpoint, val_loss);
  keep(step);
}

void Keeper::keep(std::int64_t step) {
  if (!file_) return;
  if (best_step_ == step) file_->keep_as(kept_.best());
  if (options_.keep_last == 0) return;
  file_->keep_as(kept_.of_step(step));
  kept_.prune(step, options_.keep_last);
}

}  // namespace train

#pragma once

#include <optional>
#include <utility>

#include "restart/checkpoint.hpp"
#include "restart/kept_files.hpp"

namespace train {

/// A run's checkpoint file, if it has one. The leading rank writes it, and has it locked for
/// as long as this lives. Every rank reads it.
class Keeper {
 public:
  /// `options` must outlive the keeper. Throws if another process holds the file.
  Keeper(const Options& options, const Corpus& corpus);

  /// Where the run starts, which it also prints: at the checkpoint, else at the weights of
  /// `--init-from`, else at a new model. Throws for a file that the run must not go on to replace.
  Checkpoint start();
  /// See `RunDescription::origin`. It is final after `start`, and empty without a checkpoint.
  std::string origin() const { return run_ ? run_->origin : ""; }
  /// Every rank reports each validation. True if `--keep-best` wants this step saved.
  bool add_validation(std::int64_t step, double loss);
  void save(const Checkpoint& checkpoint);

 private:
  Checkpoint resume(RunDescription& run);
  void keep(std::int64_t step);

  const Options& options_;
  std::optional<LockedFile> file_;
  std::optional<RunDescription> run_;
  KeptFiles kept_;
  std::optional<std::pair<std::int64_t, double>> validation_;  ///< The latest one's step and loss.
  std::optional<double> best_loss_;
  std::optional<std::int64_t> best_step_;  ///< Unless it is in its file already.
};

}  // namespace train

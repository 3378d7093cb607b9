#pragma once

#include <optional>

#include "restart/checkpoint.hpp"

namespace train {

/// A run's checkpoint file, if it has one. The leading rank writes it, and has it locked for
/// as long as this lives. Every rank reads it.
class Keeper {
 public:
  /// `options` and `corpus` must outlive the keeper. Throws if another process holds the file.
  Keeper(const Options& options, const Corpus& corpus);

  /// Where the run starts, which it also prints: at the checkpoint, else at the weights of
  /// `--init-from`, else at a new model. Throws for a file that the run must not go on to replace.
  Checkpoint start() const;
  void save(const Checkpoint& checkpoint);

 private:
  Checkpoint resume(const RunDescription& run) const;

  const Options& options_;
  const Corpus& corpus_;
  std::optional<LockedFile> file_;
  std::optional<RunDescription> run_;
};

}  // namespace train

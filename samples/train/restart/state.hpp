// All that changes during a run, as plain host data.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace train {

/// The arrays are flat, as `Parameters` lays them out. An empty one stands for a new model's.
struct ModelState {
  std::vector<float> weights;
  std::vector<float> mean;
  std::vector<float> variance;
  std::int64_t updates = 0;

  bool operator==(const ModelState&) const = default;
};

struct Losses {
  /// Of the training losses that the latest, or the coming, progress line covers.
  double sum = 0;
  std::int64_t count = 0;
  std::optional<double> best_validation;

  bool operator==(const Losses&) const = default;
};

struct Progress {
  /// The steps done. It is also the position in the data, whatever the number of ranks: a step's
  /// sequences depend on the seed and the step alone.
  std::int64_t step = 0;
  /// The training Step's state.
  std::int64_t random_iteration = 0;
  std::uint64_t random_seed = 0;
  Losses losses;

  bool operator==(const Progress&) const = default;
};

struct Checkpoint {
  ModelState model;
  Progress progress;

  bool operator==(const Checkpoint&) const = default;
};

}  // namespace train

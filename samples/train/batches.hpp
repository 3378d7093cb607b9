#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "config.hpp"
#include "corpus.hpp"

namespace train {

/// Cuts a corpus into batches: the first 90% is for training, and the rest for validation. A
/// micro-batch is `[2, batch, context]`: the ids, then the ids that follow them. A batch depends
/// on the seed and its number alone. Each result is valid until the next call.
class Batches {
 public:
  /// Throws if either part of the corpus is shorter than one sequence.
  Batches(const Corpus& corpus, const Config& config, int micro_batches, std::uint64_t seed,
          int most_validation_batches, int rank = 0);

  /// All of this rank's micro-batches of one step, from random places. Ranks take the step's
  /// sequences in turn, as further micro-batches would.
  std::span<const int> training(std::int64_t step);

  /// Enough to cover the validation part once, unless that is more than was asked for.
  int validation_count() const { return validation_count_; }
  /// One micro-batch, from evenly spaced places.
  std::span<const int> validation(int index);

 private:
  void cut(std::int64_t sequence, std::int64_t first);

  const Corpus& corpus_;
  std::int64_t batch_;
  std::int64_t context_;
  std::int64_t sequences_;
  std::int64_t first_sequence_;
  std::uint64_t seed_;
  std::int64_t split_;
  int validation_count_ = 0;
  std::vector<int> ids_;
};

}  // namespace train

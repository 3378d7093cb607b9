#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "config.hpp"
#include "corpus.hpp"

namespace train {

/// Enough to cover the validation part once, unless that is over `most`.
int count_validation_batches(const Corpus& corpus, const Config& config, int most);

/// Cuts a corpus into batches. A micro-batch is `[2, batch, context]`: the ids, then the ids that
/// follow them. A step's sequences depend only on the seed, the step and how many a step has over
/// all ranks. Each result is valid until the next call.
class Batches {
 public:
  /// Throws if either part of the corpus is shorter than one sequence. `rank` is one of `ranks`
  /// data-parallel ranks.
  Batches(const Corpus& corpus, const Config& config, int micro_batches, std::uint64_t seed,
          int most_validation_batches, int rank = 0, int ranks = 1);

  /// All of this rank's micro-batches of one step, in the corpus's order. Ranks take the step's
  /// sequences in turn, as further micro-batches would.
  std::span<const int> training(std::int64_t step);

  int validation_count() const { return validation_count_; }
  /// One micro-batch, from evenly spaced places.
  std::span<const int> validation(int index);

  /// With `Order::epochs`. A step may end one epoch and begin the next.
  double steps_per_epoch() const {
    return static_cast<double>(sequences_per_epoch()) / static_cast<double>(sequences_per_step_);
  }

 private:
  /// The last sequence needs one more token, as its last target.
  std::uint64_t sequences_per_epoch() const { return (split_ - 1) / context_; }
  void require_a_sequence_in_each_part() const;
  void draw_at_random(std::int64_t step);
  void draw_from_epochs(std::int64_t step);
  void cut(std::int64_t sequence, std::int64_t first);

  const Corpus& corpus_;
  std::int64_t batch_;
  std::int64_t context_;
  std::int64_t sequences_;
  std::int64_t first_sequence_;
  std::uint64_t sequences_per_step_;
  std::uint64_t seed_;
  std::int64_t split_;
  int validation_count_;
  std::vector<int> ids_;
};

}  // namespace train

// Where a rank's numbers lie: in its own arrays, and in those of the whole model.
#pragma once

#include <span>
#include <vector>

#include "parameters.hpp"

namespace train {

/// What a rank updates of one bucket. Unless the optimizer is sharded, all three are the bucket.
struct Piece {
  Range range;    ///< In the gradients and the bf16 weights.
  Range weights;  ///< In the fp32 weights.
  Range moments;
};

/// One for each bucket. The forward pass reads the first bucket in fp32, so every rank has all of
/// its weights.
std::vector<Piece> pieces_of(const Parameters& own, const Layout& layout);

/// The gradients that this rank counts towards their norm. Over all ranks, each counts once.
std::vector<Range> counted_ranges(const Parameters& own, const Layout& layout);

/// Moves numbers between an array of the whole model and one bucket of a tensor-parallel part.
class Cutter {
 public:
  /// `own` must outlive the cutter.
  Cutter(const Config& config, const Parameters& own) : whole_{config}, own_{own} {}

  const Parameters& whole() const { return whole_; }
  std::vector<float> take(std::span<const float> whole, int part, Range bucket) const;
  void put(std::span<float> whole, int part, Range bucket, std::span<const float> numbers) const;

 private:
  template <class Visit>
  void each_run(int part, Range bucket, const Visit& visit) const;

  Parameters whole_;
  const Parameters& own_;
};

}  // namespace train

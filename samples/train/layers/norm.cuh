// The layer norm of one token, which a warp holds in registers as `Chunks` runs of 128 columns.
#pragma once

#include "layers/common.cuh"

namespace train {

using Four = Pack<4>;
inline constexpr float norm_epsilon = 1e-5F;

__device__ inline int column_of(int chunk) { return chunk * partial_columns + threadIdx.x * 4; }

/// Gives `x` a mean of 0 and a deviation of 1. Returns its old mean and reciprocal deviation.
template <int Chunks>
__device__ Pack<2> standardise(Four (&x)[Chunks]) {
  constexpr int width = Chunks * partial_columns;
  float sum = 0;
  for (int c = 0; c < Chunks; ++c) sum += x[c][0] + x[c][1] + x[c][2] + x[c][3];
  const float mean = lane_sum(sum) / width;
  float squares = 0;
  for (int c = 0; c < Chunks; ++c) {
    for (int i = 0; i < 4; ++i) squares += (x[c][i] - mean) * (x[c][i] - mean);
  }
  const float scale = rsqrtf(lane_sum(squares) / width + norm_epsilon);
  for (int c = 0; c < Chunks; ++c) {
    for (int i = 0; i < 4; ++i) x[c][i] = (x[c][i] - mean) * scale;
  }
  return {{mean, scale}};
}

/// The same again, from the `stats` that it returned.
__device__ inline void standardise(Four& x, const Pack<2>& stats) {
  for (int i = 0; i < 4; ++i) x[i] = (x[i] - stats[0]) * stats[1];
}

/// A warp's sums over its tokens. See Note [Partial sums].
template <int Chunks>
struct NormSums {
  Four gain[Chunks];
  Four bias[Chunks];
  Four branch[Chunks];
};

/// Adds the gradient of the norm's input to `dx`, and the token's part to the sums for the gain and
/// the bias. `x` is standardised, and `gain(c)` gives a chunk. It spoils `dy`.
template <int Chunks, class Gain>
__device__ void add_norm_grad(Four (&dx)[Chunks], NormSums<Chunks>& sums, const Four (&x)[Chunks],
                              Four (&dy)[Chunks], float scale, const Gain& gain) {
  constexpr int width = Chunks * partial_columns;
  float along_ones = 0;
  float along_x = 0;
  for (int c = 0; c < Chunks; ++c) {
    const Four g = gain(c);
    sums.bias[c] += dy[c];
    for (int i = 0; i < 4; ++i) {
      sums.gain[c][i] += dy[c][i] * x[c][i];
      dy[c][i] *= g[i];
      along_ones += dy[c][i];
      along_x += dy[c][i] * x[c][i];
    }
  }
  along_ones = lane_sum(along_ones) / width;
  along_x = lane_sum(along_x) / width;
  for (int c = 0; c < Chunks; ++c) {
    for (int i = 0; i < 4; ++i) dx[c][i] += scale * (dy[c][i] - along_ones - x[c][i] * along_x);
  }
}

}  // namespace train

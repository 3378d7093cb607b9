// Each warp takes the softmax of its own keys, and the terms are rescaled when they are added.
#include "layers/attention/one_tile/bands.cuh"
#include "layers/attention/paths.hpp"

namespace train::attention::one_tile {
namespace {

template <bool Drops>
__global__ void __launch_bounds__(threads, 1)
    one_tile_attend_kernel(sg::EarlyStart start, Bf16* out, float* log_sums, const Bf16* qkv,
                           Dropout dropout) {
  __shared__ Tile<band_rows> shared_weights;
  __shared__ Tile<head_size> shared_values;
  alignas(16) __shared__ float tops[band_rows][bands];
  alignas(16) __shared__ float sums[band_rows][bands];
  const int band = blockIdx.z;
  const int key_band = min(warp(), band);  // A later warp's terms are weighted by zero.
  const Bf16* query_rows = prefetched(qkv + band_at(band, 3) + lane() % 4 * 8);
  const Bf16* key_rows = prefetched(qkv + band_at(key_band, 3) + lane() % 4 * 8 + H::width());
  out += band_at(band, 1) + term_column();
  start.wait();
  const Band queries{query_rows, 3};
  const Band keys{key_rows, 3};
  const Band values{key_rows + H::width(), 3};
  __syncwarp();  // Or the compiler puts off some loads until others have come.
  const DropoutMask mask{Drops ? dropout : Dropout{}, head_number()};

  Square scores = dot_bands(queries, keys);
  values.share(shared_values);
  float top[2] = {-INFINITY, -INFINITY};
  Square::each([&](int j, int e, int half, int column) {
    const bool is_future = key_band == band && column > band_row(half);
    scores.values[j][e] = is_future ? -INFINITY : scores.values[j][e] * H::scale2();
    top[half] = fmaxf(top[half], scores.values[j][e]);
  });
  for (float& each : top) each = lane_max<4>(each);
  float sum[2] = {};
  Square::each([&](int j, int e, int half, int column) {
    scores.values[j][e] = fast_exp2(scores.values[j][e] - top[half]);
    sum[half] += scores.values[j][e];
    const int query = band * band_rows + band_row(half);
    if (Drops)
      scores.values[j][e] *= mask.factor(query * tile_rows + key_band * band_rows + column);
  });
  share(scores, shared_weights);
  for (int half = 0; half < 2; ++half) {
    sum[half] = lane_sum<4>(sum[half]);
    if (lane() % 4 != 0) continue;
    tops[band_row(half)][warp()] = warp() > band ? -INFINITY : top[half];
    sums[band_row(half)][warp()] = sum[half];
  }
  __syncthreads();

  const Terms terms = Terms::of<false>(shared_weights, shared_values);
  for (int half = 0; half < 2; ++half) {
    const auto all_tops = Pack<bands>::load(tops[band_row(half)]);
    const auto all_sums = Pack<bands>::load(sums[band_row(half)]);
    const float highest = fmaxf(fmaxf(all_tops[0], all_tops[1]), fmaxf(all_tops[2], all_tops[3]));
    float total = 0;
    float mixed[2] = {};
    for (int i = 0; i < bands; ++i) {
      const float shrink = fast_exp2(all_tops[i] - highest);
      total += shrink * all_sums[i];
      for (int e = 0; e < 2; ++e) mixed[e] += shrink * terms.values[i][half * 2 + e];
    }
    const float inverse = __fdividef(1, total);
    *reinterpret_cast<unsigned*>(out + half * 8 * H::width()) =
        bf16_pair(mixed[0] * inverse, mixed[1] * inverse);
    if (term_column() == 0) log_sums[band_stats_at(band) + half * 8] = highest + __log2f(total);
  }
}

}  // namespace

bool takes(const Config& config) {
  return config.context == tile_rows && config.width == config.heads * head_size;
}

void forward(sg::Queue& q, const Config& config, const Attended& result, const Halves& qkv,
             const Dropout& dropout) {
  q.launch(dropout.threshold != 0 ? one_tile_attend_kernel<true> : one_tile_attend_kernel<false>,
           band_grid(config, qkv.shape()[0]), threads, result.out, result.log_sums, qkv, dropout);
}

}  // namespace train::attention::one_tile

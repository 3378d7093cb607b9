// A band's queries see the bands of keys up to it, and its keys are seen by the bands of queries
// from it on. Those are four squares of scores in all, whichever the band: one for each warp.
#include "layers/attention/bias_sums.cuh"
#include "layers/attention/one_tile/bands.cuh"

namespace train::attention::one_tile {
namespace {

/// Each warp has its own rows of every tile.
struct Shared {
  Tile<head_size> queries;
  Tile<head_size> keys;
  Tile<head_size> out_grads;
  Tile<band_rows> weights;
  Tile<band_rows> score_grads;
};

template <bool Drops>
__global__ void __launch_bounds__(threads, 1)
    one_tile_grads_kernel(sg::EarlyStart start, Bf16* qkv_grad, float* bias_partials,
                          const Bf16* qkv, const Bf16* out, const Bf16* out_grad,
                          const float* log_sums, BiasGroups bias, Dropout dropout) {
  __shared__ Shared shared;
  const int band = blockIdx.z;
  const int query_band = max(warp(), band);
  const int key_band = min(warp(), band);
  const Bf16* query_rows = prefetched(qkv + band_at(query_band, 3) + lane() % 4 * 8);
  const Bf16* key_rows = prefetched(qkv + band_at(key_band, 3) + lane() % 4 * 8 + H::width());
  out = prefetched(out + band_at(query_band, 1) + lane() % 4 * 8);
  out_grad = prefetched(out_grad + band_at(query_band, 1) + lane() % 4 * 8);
  log_sums = prefetched(log_sums + band_stats_at(query_band));
  qkv_grad += band_at(band, 3) + term_column();
  start.wait();
  const Band queries{query_rows, 3};
  const Band keys{key_rows, 3};
  const Band values{key_rows + H::width(), 3};
  const Band out_grads{out_grad, 1};
  const Band outs{out, 1};
  const float log_sum[2] = {log_sums[0], log_sums[8]};
  __syncwarp();  // Or the compiler puts off some loads until others have come.
  const DropoutMask mask{Drops ? dropout : Dropout{}, head_number()};

  Square weights = dot_bands(queries, keys);
  Square grads = dot_bands(out_grads, values);
  queries.share(shared.queries);
  keys.share(shared.keys);
  out_grads.share(shared.out_grads);
  const float delta[2] = {lane_sum<4>(dot_of_eights(outs.rows[0], out_grads.rows[0])),
                          lane_sum<4>(dot_of_eights(outs.rows[1], out_grads.rows[1]))};
  Square::each([&](int j, int e, int half, int column) {
    const int query = query_band * band_rows + band_row(half);
    const int key = key_band * band_rows + column;
    const float exponent = weights.values[j][e] * H::scale2() - log_sum[half];
    const float probability = fast_exp2(key > query ? -INFINITY : exponent);
    const float factor = Drops ? mask.factor(query * tile_rows + key) : 1;
    weights.values[j][e] = probability * factor;
    grads.values[j][e] = probability * (grads.values[j][e] * factor - delta[half]);
  });
  share(weights, shared.weights);
  share(grads, shared.score_grads);
  __syncthreads();

  const Terms terms[3] = {Terms::of<false>(shared.score_grads, shared.keys),
                          Terms::of<true>(shared.score_grads, shared.queries),
                          Terms::of<true>(shared.weights, shared.out_grads)};
  Pack<2> column_sums[3];
#pragma unroll
  for (int part = 0; part < 3; ++part) {
    const float scale = part == 2 ? 1 : H::scale();
    for (int half = 0; half < 2; ++half) {
      float sums[2] = {};
      for (int i = 0; i < bands; ++i) {
        if (part == 0 ? i > band : i < band) continue;
        for (int e = 0; e < 2; ++e) sums[e] += terms[part].values[i][half * 2 + e];
      }
      const unsigned pair = bf16_pair(sums[0] * scale, sums[1] * scale);
      *reinterpret_cast<unsigned*>(qkv_grad + (half * 8 * 3 + part) * H::width()) = pair;
      column_sums[part] += Pack<2>{{half_of(pair, 0), half_of(pair, 1)}};
    }
  }

  if (bias_partials == nullptr) return;
  for (int step = 4; step < warp_threads; step *= 2) {
    for (Pack<2>& sums : column_sums) {
      for (float& sum : sums.values) sum += __shfl_xor_sync(whole_warp, sum, step);
    }
  }
  const int part = lane() / 4;
  if (part >= 3) return;
  Pack<2> own = column_sums[0];
  if (part == 1) own = column_sums[1];
  if (part == 2) own = column_sums[2];
  bias.store(bias_partials, blockIdx.y * bands + band,
             part * H::width() + blockIdx.x * head_size + term_column(), own);
}

}  // namespace

void backward(sg::Queue& q, const Config& config, const Backward& tensors, const Dropout& dropout) {
  const auto& [qkv_grad, bias_partials, out_grad, qkv, saved] = tensors;
  q.launch(dropout.threshold != 0 ? one_tile_grads_kernel<true> : one_tile_grads_kernel<false>,
           band_grid(config, qkv.shape()[0]), threads, qkv_grad, bias_partials, qkv, saved.out,
           out_grad, saved.log_sums, BiasGroups{tensors, tokens_per_group}, dropout);
}

}  // namespace train::attention::one_tile

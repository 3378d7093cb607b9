// Two kernels compute the probabilities again: one owns queries, and one owns keys and values. So
// no two blocks add to the same gradient.
#include "layers/attention/paths.hpp"
#include "layers/attention/portable.cuh"

namespace train::attention::portable {
namespace {

template <int D>
__global__ void __launch_bounds__(threads)
    query_grads_kernel(sg::EarlyStart start, Extent head, Bf16* qkv_grad, float* deltas,
                       const Bf16* qkv, const Bf16* out, const Bf16* out_grad,
                       const float* log_sums, Dropout dropout) {
  start.wait();
  const float scale2 = head.scale() * log2_e;
  Tile<D>& own = Tiles<D>::shared().own;
  Tile<D>* keys = Tiles<D>::shared().first;
  Tile<D>* values = Tiles<D>::shared().second;
  const int tile = gridDim.z - 1 - blockIdx.z;
  const auto fetch = [&](int other) {
    head.load(keys[other % 2], qkv, other, 3, 1);
    head.load(values[other % 2], qkv, other, 3, 2);
  };
  head.load(own, qkv, tile, 3, 0);
  head.load(keys[1], out, tile, 1);  // These two are free until the loop.
  head.load(values[1], out_grad, tile, 1);
  fetch(0);
  const DropoutMask mask{dropout, head_number()};
  const std::size_t stats = head.stats_at(tile);
  const auto has = [&](int half) { return head.has(tile, own_row(half)); };
  const float log_sum[2] = {has(0) ? log_sums[stats + own_row(0)] : 0,
                            has(1) ? log_sums[stats + own_row(1)] : 0};
  finish_loads();
  const Operand<D> queries = own_rows(own);
  const Operand<D> outputs = own_rows(keys[1]);
  const Operand<D> grads = own_rows(values[1]);

  float delta[2] = {};
#pragma unroll
  for (int i = 0; i < D / 4; ++i) {
    delta[i % 2] += dot_of_pairs(outputs.words[i / 4][i % 4], grads.words[i / 4][i % 4]);
  }
  for (int half = 0; half < 2; ++half) {
    delta[half] = lane_sum<4>(delta[half]);
    if (lane() % 4 == 0 && has(half)) deltas[stats + own_row(half)] = delta[half];
  }

  Sums<D> query_grads;
  for (int other = 0; other <= tile; ++other) {
    finish_loads();
    if (other < tile) fetch(other + 1);
    Scores scores = dot_rows(queries, keys[other % 2]);
    if (other == tile) hide_future(scores);
    Scores score_grads = dot_rows(grads, values[other % 2]);
    head.drop(score_grads, mask, tile, other);
    Scores::each([&](int j, int e, int half, int) {
      const float probability = fast_exp2(scores.values[j][e] * scale2 - log_sum[half]);
      score_grads.values[j][e] = probability * (score_grads.values[j][e] - delta[half]);
    });
    add_product(query_grads, score_grads, keys[other % 2]);
  }
  Sums<D>::each([&](int j, int e, int, int) { query_grads.values[j][e] *= head.scale(); });
  head.store(qkv_grad, tile, 3, 0, query_grads, own);
}

/// Here keys are in rows and queries in columns.
template <int D>
__global__ void __launch_bounds__(threads)
    key_grads_kernel(sg::EarlyStart start, Extent head, Bf16* qkv_grad, const Bf16* qkv,
                     const Bf16* out_grad, const float* log_sums, const float* deltas,
                     Dropout dropout) {
  start.wait();
  const float scale2 = head.scale() * log2_e;
  Tile<D>& own = Tiles<D>::shared().own;
  Tile<D>* queries = Tiles<D>::shared().first;
  Tile<D>* grads = Tiles<D>::shared().second;
  alignas(16) __shared__ float stats[2][2][tile_rows];
  const int tile = blockIdx.z;
  const int tiles = gridDim.z;
  const auto fetch = [&](int other) {
    head.load(queries[other % 2], qkv, other, 3, 0);
    head.load(grads[other % 2], out_grad, other, 1);
    const int which = threadIdx.x / tile_rows;
    const int query = threadIdx.x % tile_rows;
    float& to = stats[other % 2][which][query];
    if (head.has(other, query)) {
      __pipeline_memcpy_async(&to, (which == 0 ? log_sums : deltas) + head.stats_at(other) + query,
                              4);
    } else {
      to = 0;
    }
  };
  Tile<D>& spare = grads[(tile + 1) % 2];
  head.load(own, qkv, tile, 3, 1);
  head.load(spare, qkv, tile, 3, 2);
  fetch(tile);
  const DropoutMask mask{dropout, head_number()};
  finish_loads();
  const Operand<D> keys = own_rows(own);
  const Operand<D> values = own_rows(spare);

  Sums<D> key_grads;
  Sums<D> value_grads;
  for (int other = tile; other < tiles; ++other) {
    finish_loads();
    if (other + 1 < tiles) fetch(other + 1);
    const float* log_sum = stats[other % 2][0];
    const float* delta = stats[other % 2][1];
    Scores weights = dot_rows(keys, queries[other % 2]);
    if (other == tile) {
      Scores::each([&](int j, int e, int half, int column) {
        if (column < own_row(half)) weights.values[j][e] = -INFINITY;
      });
    }
    Scores score_grads = dot_rows(values, grads[other % 2]);
    const auto differentiate = [&](const auto& factor_of) {
      Scores::each([&](int j, int e, int half, int column) {
        const float factor = factor_of(half, column);
        const float probability = fast_exp2(weights.values[j][e] * scale2 - log_sum[column]);
        weights.values[j][e] = probability * factor;
        score_grads.values[j][e] =
            probability * (score_grads.values[j][e] * factor - delta[column]);
      });
    };
    if (mask.is_on()) {
      differentiate([&](int half, int column) {
        const unsigned query = other * tile_rows + column;
        return mask.factor(query * head.context + tile * tile_rows + own_row(half));
      });
    } else {
      differentiate([](int, int) { return 1.F; });
    }
    add_product(value_grads, weights, grads[other % 2]);
    add_product(key_grads, score_grads, queries[other % 2]);
  }
  Sums<D>::each([&](int j, int e, int, int) { key_grads.values[j][e] *= head.scale(); });
  head.store(qkv_grad, tile, 3, 1, key_grads, own);
  head.store(qkv_grad, tile, 3, 2, value_grads, own);
}

}  // namespace

void backward(sg::Queue& q, const Config& config, const Backward& tensors, const Dropout& dropout) {
  const auto& [qkv_grad, bias_partials, out_grad, qkv, saved] = tensors;
  const std::int64_t tokens = qkv.shape()[0];
  const auto deltas = q.empty<float>(saved.log_sums.shape(), "attention deltas");
  launch(
      q, config, tokens, [](auto size) { return query_grads_kernel<size.value>; }, qkv_grad, deltas,
      qkv, saved.out, out_grad, saved.log_sums, dropout);
  launch(
      q, config, tokens, [](auto size) { return key_grads_kernel<size.value>; }, qkv_grad, qkv,
      out_grad, saved.log_sums, deltas, dropout);
}

}  // namespace train::attention::portable

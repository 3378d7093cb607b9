// Softmax is computed online: each query keeps its largest score so far, and rescales its sums
// when that grows.
#include "layers/attention/paths.hpp"
#include "layers/attention/portable.cuh"

namespace train::attention::portable {
namespace {

template <int D>
__global__ void __launch_bounds__(threads)
    attend_kernel(sg::EarlyStart start, Extent head, Bf16* out, float* log_sums, const Bf16* qkv,
                  Dropout dropout) {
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
  fetch(0);
  const DropoutMask mask{dropout, head_number()};
  finish_loads();
  const Operand<D> queries = own_rows(own);

  Sums<D> mixed;
  float top[2] = {-INFINITY, -INFINITY};
  float sum[2] = {};
  for (int other = 0; other <= tile; ++other) {
    if (other > 0) finish_loads();
    if (other < tile) fetch(other + 1);
    Scores scores = dot_rows(queries, keys[other % 2]);
    if (other == tile) hide_future(scores);

    float new_top[2] = {top[0], top[1]};
    Scores::each([&](int j, int e, int half, int) {
      new_top[half] = fmaxf(new_top[half], scores.values[j][e]);
    });
    float shrink[2];
    for (int half = 0; half < 2; ++half) {
      new_top[half] = lane_max<4>(new_top[half]);
      shrink[half] = fast_exp2((top[half] - new_top[half]) * scale2);
      top[half] = new_top[half];
      sum[half] *= shrink[half];
    }
    Sums<D>::each([&](int j, int e, int half, int) { mixed.values[j][e] *= shrink[half]; });
    Scores::each([&](int j, int e, int half, int) {
      scores.values[j][e] = fast_exp2(scores.values[j][e] * scale2 - top[half] * scale2);
      sum[half] += scores.values[j][e];
    });
    head.drop(scores, mask, tile, other);
    add_product(mixed, scores, values[other % 2]);
  }

  for (int half = 0; half < 2; ++half) {
    sum[half] = lane_sum<4>(sum[half]);
    if (lane() % 4 == 0 && head.has(tile, own_row(half))) {
      log_sums[head.stats_at(tile) + own_row(half)] = top[half] * scale2 + log2f(sum[half]);
    }
    sum[half] = 1 / sum[half];
  }
  Sums<D>::each([&](int j, int e, int half, int) { mixed.values[j][e] *= sum[half]; });
  head.store(out, tile, 1, 0, mixed, own);
}

}  // namespace

void forward(sg::Queue& q, const Config& config, const Attended& result, const Halves& qkv,
             const Dropout& dropout) {
  launch(
      q, config, qkv.shape()[0], [](auto size) { return attend_kernel<size.value>; }, result.out,
      result.log_sums, qkv, dropout);
}

}  // namespace train::attention::portable

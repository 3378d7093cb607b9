// Two weights' gradients in one launch. Such a product has few tiles and a great depth, so one
// alone either leaves multiprocessors idle or must be split many ways.
#include <algorithm>

#include "layers/cache.cuh"
#include "layers/hopper/layers.hpp"
#include "layers/hopper/product.cuh"

namespace train::hopper {

/// Both products' tiles for the first split of the depth, then for the second, and so on.
struct TwoProducts {
  static constexpr Way left_way = Way::across;
  static constexpr Way right_way = Way::across;
  static constexpr bool keeps_right = false;

  __device__ int depth_steps() const { return tilings[0]->depth_steps; }
  __device__ int depth(const Tile& tile, int step) const {
    return (step * splits + tile.split) * tile_depth;
  }
  __device__ int split_pairs() const { return tilings[0]->pairs() + tilings[1]->pairs(); }
  __device__ int pairs() const { return split_pairs() * splits; }
  __device__ Tile tile(int number) const {
    const int place = number % split_pairs();
    const bool is_second = place >= tilings[0]->pairs();
    Tile result =
        is_second ? tile_of(*tilings[1], place - tilings[0]->pairs()) : tile_of(*tilings[0], place);
    result.product = is_second ? 1 : 0;
    result.split = number / split_pairs();
    return result;
  }
  __device__ const CUtensorMap& left(const Tile& tile) const {
    return tile.product == 0 ? *grads[0] : *grads[1];
  }
  __device__ const CUtensorMap& right(const Tile& tile) const {
    return tile.product == 0 ? *ins[0] : *ins[1];
  }

  const CUtensorMap* grads[2];
  const CUtensorMap* ins[2];
  const Tiling* tilings[2];
  int splits;
};

namespace {

/// Each result is `[splits, out, in]`. Splits that pass the last token read zeros there.
TRAIN_PRODUCT_KERNEL weight_grads_kernel(sg::EarlyStart start, float* first, const Bf16*,
                                         TRAIN_MAP first_grad, const Bf16*, TRAIN_MAP first_in,
                                         Tiling first_tiling, float* second, const Bf16*,
                                         TRAIN_MAP second_grad, const Bf16*, TRAIN_MAP second_in,
                                         Tiling second_tiling, int splits) {
  const TwoProducts products{{&first_grad, &second_grad},
                             {&first_in, &second_in},
                             {&first_tiling, &second_tiling},
                             splits};
  run(start, products, [&](auto& worker) {
    while (worker.next()) {
      Sums sums;
      fill(sums, [](int, int, int) { return 0.F; });
      worker.multiply(sums);
      const Tile& tile = worker.tile();
      const Tiling tiling = tile.product == 0 ? first_tiling : second_tiling;
      const std::size_t first_row = tile.split * tiling.row_tiles * tile_rows;
      float* result = (tile.product == 0 ? first : second) + worker.column(0, 0);
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        const int half = n / 2;
        const int i = n % 2 * 2;
        float* row = result + (first_row + worker.row(half, i)) * tiling.columns();
#pragma unroll
        for (int column = 0; column < tile_columns; column += 8) {
          const float* pair = &sums[half][column / 16][column % 16 / 2 + i];
          Pack<2>{{pair[0], pair[1]}}.store(row + column);
        }
      }
    }
  });
}

constexpr int sum_threads = 256;

__global__ void sum_splits_kernel(sg::EarlyStart start, float* first, float* first_splits,
                                  unsigned first_size, float* second, float* second_splits,
                                  unsigned second_size, int splits, Store store) {
  start.wait();
  const unsigned place = (blockIdx.x * sum_threads + threadIdx.x) * 4;
  const bool is_first = place < first_size;
  float* to = is_first ? first + place : second + (place - first_size);
  float* from = is_first ? first_splits + place : second_splits + (place - first_size);
  const std::size_t size = is_first ? first_size : second_size;
  Pack<4> sum = store == Store::add ? Pack<4>::load(to) : Pack<4>{};
#pragma unroll 4
  for (int split = 0; split < splits; ++split) sum += Pack<4>::load(from + split * size);
  sum.store(to);
  __syncwarp();
  for (int split = threadIdx.x % 8; split < splits; split += 8) {
    discard_line(from + split * size - threadIdx.x % 8 * 4);
  }
}

Tiling tiling_of(const sg::AnyTensor& weight) {
  return {static_cast<int>(weight.shape()[0] / tile_rows),
          static_cast<int>(weight.shape()[1] / pair_columns), 0, 1, Sweep::forwards};
}

}  // namespace

// Weights that need no split to fill the card are as fast through cuBLASLt.
bool pairs_well(sg::Queue& q, const Halves& first, const Halves& second, std::int64_t tokens) {
  const auto fits = [&](const Halves& w) { return takes(q, w.shape()[0], w.shape()[1], tokens); };
  return fits(first) && fits(second) &&
         tiling_of(first).pairs() + tiling_of(second).pairs() <= resident_pairs(q) / 2;
}

void weight_grads(sg::Queue& q, const WeightGrad& first, const WeightGrad& second, Store store) {
  Tiling first_tiling = tiling_of(first.result);
  Tiling second_tiling = tiling_of(second.result);
  const int pairs = first_tiling.pairs() + second_tiling.pairs();
  const auto depth_steps = static_cast<int>(first.in.shape()[0] / tile_depth);
  const int splits = std::clamp(resident_pairs(q) / pairs, 1, depth_steps);
  first_tiling.depth_steps = second_tiling.depth_steps = blocks_for(depth_steps, splits);

  const auto first_sums = q.empty<float>({splits, first.result.size()}, "split weight gradient");
  const auto second_sums = q.empty<float>({splits, second.result.size()}, "split weight gradient");
  launch_pairs(q, weight_grads_kernel, pairs * splits, first_sums, first.grad, Boxes{first.grad},
               first.in, Boxes{first.in}, first_tiling, second_sums, second.grad,
               Boxes{second.grad}, second.in, Boxes{second.in}, second_tiling, splits);
  q.launch(sum_splits_kernel,
           blocks_for(first.result.size() + second.result.size(), sum_threads * 4), sum_threads,
           first.result, first_sums, first.result.size(), second.result, second_sums,
           second.result.size(), splits, store);
}

}  // namespace train::hopper

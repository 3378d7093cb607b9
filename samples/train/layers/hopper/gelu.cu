// GELU and its gradient, as epilogues of the two products whose results are four widths wide.
//
// Both have the same tiles, so the forward one saves each slope just as the registers hold it. That
// takes no shared memory either way, and leaves the backward one only a multiplication.
#include "layers/cache.cuh"
#include "layers/gelu.cuh"
#include "layers/hopper/layers.hpp"
#include "layers/hopper/product.cuh"

namespace train::hopper {
namespace {

constexpr int warp_pieces = 2 * pieces;

/// Where a lane's first eight slopes of a tile lie, in words of 16 bytes.
template <class Worker>
__device__ std::size_t first_slopes(const Worker& worker, const Tiling& tiling) {
  const std::size_t tile =
      worker.tile().row / tile_rows * tiling.column_pairs * 2 + worker.tile().column / tile_columns;
  return (tile * 4 + worker.warp() % 4) * warp_pieces * warp_threads + worker.lane();
}

/// Of a piece, in the order in which `Worker::store` finishes them.
__device__ int place_of(int half, int piece) { return piece / 4 * 8 + half * 4 + piece % 4; }

template <bool KeepsWeight>
TRAIN_PRODUCT_KERNEL widen_kernel(sg::EarlyStart start, Bf16* out, const Bf16*, TRAIN_MAP in,
                                  const Bf16*, TRAIN_MAP weight, Tiling tiling, Bf16* slopes,
                                  const Bf16* bias) {
  run(start, OneProduct<Way::along, KeepsWeight>{in, weight, tiling}, [&](auto& worker) {
    while (worker.next()) {
      Sums sums;
      worker.start_from(sums, bias);
      worker.multiply(sums);
      uint4* saved = reinterpret_cast<uint4*>(slopes) + first_slopes(worker, tiling);
      worker.store(sums, out, [&](int half, int piece) {
        float slope[8];
        for (int i = 0; i < 8; ++i) {
          const Gelu gelu{sums[half][piece][i]};
          sums[half][piece][i] = gelu.value;
          slope[i] = gelu.slope;
        }
        store_passing(rounded(slope), saved + place_of(half, piece) * warp_threads);
      });
    }
  });
}

/// Sums two values over the two lanes that differ in `bit`. One lane gets each sum.
__device__ float trade(float first, float second, int bit) {
  const bool keeps_second = (threadIdx.x & bit) != 0;
  return (keeps_second ? second : first) +
         __shfl_xor_sync(whole_warp, keeps_second ? first : second, bit);
}

/// Sums the columns of a piece in both halves over 16 lanes, each of which gets the column of its
/// sum number `summed_place()`.
__device__ float sum_down(const float (&upper)[8], const float (&lower)[8]) {
  const auto own = [&](int i) { return upper[i] + upper[i + 2] + lower[i] + lower[i + 2]; };
  return trade(trade(own(0), own(1), 4), trade(own(4), own(5), 4), 8);
}
__device__ int summed_place() { return threadIdx.x / 4 % 2 + threadIdx.x / 8 % 2 * 4; }

/// A block keeps to one column of tiles, so that each of its warps has one group of partial sums.
template <bool KeepsWeight>
TRAIN_PRODUCT_KERNEL gelu_backward_kernel(sg::EarlyStart start, Bf16* out, const Bf16*,
                                          TRAIN_MAP grad, const Bf16*, TRAIN_MAP weight,
                                          Tiling tiling, float* partials, const Bf16* slopes,
                                          int groups) {
  run(start, OneProduct<Way::across, KeepsWeight>{grad, weight, tiling}, [&](auto& worker) {
    constexpr int ahead = 4;  // Loads in flight. There are no registers for more.
    float totals[pieces / 2] = {};
    while (worker.next()) {
      const uint4* saved = reinterpret_cast<const uint4*>(slopes) + first_slopes(worker, tiling);
      if (worker.lane() == 0) prefetch_to_cache(saved, warp_pieces * warp_threads * sizeof(uint4));
      Sums sums;
      fill(sums, [](int, int, int) { return 0.F; });
      uint4 words[ahead];
      for (int i = 0; i < ahead; ++i) words[i] = load_passing(saved + i * warp_threads);
      worker.multiply(sums);
      float even_total = 0;
      worker.store(sums, out, [&](int half, int piece) {
        const int place = place_of(half, piece);
        const uint4 word = words[place % ahead];
        if (place + ahead < warp_pieces) {
          words[place % ahead] = load_passing(saved + (place + ahead) * warp_threads);
        }
        const unsigned pairs[] = {word.x, word.y, word.z, word.w};
        for (int i = 0; i < 8; ++i) sums[half][piece][i] *= half_of(pairs[i / 2], i % 2);
        if (half == 0) return;
        const float total = sum_down(sums[0][piece], sums[1][piece]);
        if (piece % 2 == 0) {
          even_total = total;
        } else {
          totals[piece / 2] += trade(even_total, total, 16);
        }
      });
    }

    const int column_tiles = 2 * tiling.column_pairs;
    const int first_column = blockIdx.x % column_tiles * tile_columns;
    const int own_group = blockIdx.x / column_tiles * summing_warps + worker.warp();
    for (int group = own_group; group < groups; group += gridDim.x / column_tiles * summing_warps) {
#pragma unroll
      for (int i = 0; i < pieces / 2; ++i) {
        const int column =
            first_column + column_in_tile(2 * i + worker.lane() / 16, summed_place());
        partials[(column / partial_columns * groups + group) * partial_columns +
                 column % partial_columns] = group == own_group ? totals[i] : 0;
      }
    }
  });
}

}  // namespace

Activated widen(sg::Queue& q, const Halves& in, const Halves& weight, const Halves& bias) {
  const sg::Shape shape{in.shape()[0], weight.shape()[0]};
  Activated result{q.empty<Bf16>(shape, "gelu"), q.empty<Bf16>(shape, "gelu slopes")};
  const bool keeps = in.shape()[1] == kept_depth;
  launch(q, keeps ? widen_kernel<true> : widen_kernel<false>,
         keeps ? by_columns(q, result.out) : Deal{resident_pairs(q)}, result.out, in, weight,
         result.saved, bias);
  return result;
}

Halves gelu_backward(sg::Queue& q, const Halves& grad, const Halves& weight, const Halves& slopes,
                     const Floats& bias_partials) {
  auto result = q.empty<Bf16>(slopes.shape(), "widened gradient");
  const auto groups = static_cast<int>(bias_partials.shape()[1]);
  launch(q,
         grad.shape()[1] == kept_depth ? gelu_backward_kernel<true> : gelu_backward_kernel<false>,
         by_columns(q, result, groups / summing_warps), result, grad, weight, bias_partials, slopes,
         groups);
  return result;
}

}  // namespace train::hopper

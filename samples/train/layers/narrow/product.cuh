// The product of a block's 16 tokens and a small weight. Each weight is used once in a block, so it
// goes from the L2 cache straight to registers, and all its loads can be in flight at once.
#pragma once

#include <cuda_pipeline.h>

#include <algorithm>

#include "layers/narrow/junction.hpp"
#include "layers/norm.cuh"

namespace train::narrow {

inline constexpr int warps = 8;
inline constexpr int warp_tokens = block_tokens / warps;

/// Outside the products, a warp has whole tokens, and a lane four columns of every 128.
__device__ inline int own_row(int turn) { return threadIdx.y * warp_tokens + turn; }
__device__ inline std::size_t own_token(int turn) {
  return blockIdx.x * block_tokens + own_row(turn);
}

/// Adds a product of 16 by 8, and 16 deep, on the tensor cores.
__device__ inline void add_product(float (&sums)[4], const unsigned (&left)[4], unsigned right_low,
                                   unsigned right_high) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_low), "r"(right_high));
}

/// Each warp's 16 by 64 sums. The padding, and the gap in the middle of a row, keep lanes in
/// different banks.
struct alignas(16) WarpSums {
  __device__ float* at(int warp, int row, int column) {
    return &values[warp][row][column + column / 32 * 4];
  }

  float values[warps][block_tokens][72];
};

/// The left operand of a block's second product, also padded.
struct alignas(16) Rows {
  static constexpr int stride = width + 32;

  __device__ Bf16* own(int turn) { return first() + own_row(turn) * stride + column_of(0); }
  __device__ Bf16* first() { return reinterpret_cast<Bf16*>(values); }

  std::uint16_t values[block_tokens * stride];
};

/// Whether a thread's registers hold the weights of both its products at once.
constexpr bool holds_both(int depth, int columns) { return depth + columns <= 5 * width; }

/// A warp takes 64 columns and a slice of the depth, in steps of 32. In a step a lane holds the
/// weights of 8 columns by 8 of the depth. The tensor cores would have them in another order, but
/// any order of the depth will do that both operands share.
template <int Depth, int Columns, Way WeightWay>
class Product {
 public:
  /// Starts the loads. `stride` is the length of the weight's rows.
  __device__ void fetch(const Bf16* weight, int stride) {
    if (is_idle()) return;
    const int column = threadIdx.y % groups * 64 + threadIdx.x / 4 * 8;
#pragma unroll
    for (int n = 0; n < steps * 8; ++n) {
      const int depth = own_depth(n / 8);
      const int at = WeightWay == Way::along ? (column + n % 8) * stride + depth
                                             : (depth + n % 8) * stride + column;
      weights_[n / 8][n % 8] = load(weight + at);
    }
  }

  /// Starts to bring the block's tokens of `in`, which wait where the warp's sums will go. Loaded
  /// to registers, they would be put off one by one for lack of room.
  static __device__ void stage(WarpSums& out, const Bf16* in) {
    static_assert(groups * slices == warps && steps <= 4);
    in += (blockIdx.x * block_tokens + threadIdx.x / 4) * Depth;
#pragma unroll
    for (int n = 0; n < steps * 2; ++n) {
      __pipeline_memcpy_async(staged(out, n), in + n % 2 * 8 * Depth + own_depth(n / 2), 16);
    }
    __pipeline_commit();
  }

  __device__ void multiply_staged(WarpSums& out) const {
    __syncthreads();  // Only so that the compiler leaves the caller's other loads before the wait.
    __pipeline_wait_prior(0);
    multiply(out, [&](int step, int half) { return *staged(out, 2 * step + half); });
  }

  __device__ void multiply_rows(WarpSums& out, Rows& rows) const {
    if (is_idle()) return;
    multiply(out, [&](int step, int half) {
      return load(rows.first() + (threadIdx.x / 4 + half * 8) * Rows::stride + own_depth(step));
    });
  }

  /// After a barrier: this lane's columns in a chunk of 128, for one of its warp's tokens.
  static __device__ Four result(WarpSums& sums, int turn, int chunk) {
    const int column = column_of(chunk);
    Four total;
#pragma unroll
    for (int slice = 0; slice < slices; ++slice) {
      total += Four::load(sums.at(slice * groups + column / 64, own_row(turn), column % 64));
    }
    return total;
  }

 private:
  using Words = Raw<unsigned, 4>;
  static constexpr int groups = Columns / 64;
  static constexpr int slices = std::min(warps / groups, Depth / 32);
  static constexpr int steps = Depth / 32 / slices;

  static __device__ Words load(const Bf16* from) { return *reinterpret_cast<const Words*>(from); }
  static __device__ bool is_idle() {
    return groups * slices < warps && threadIdx.y >= groups * slices;
  }
  static __device__ int own_depth(int step) {
    return (threadIdx.y / groups * steps + step) * 32 + threadIdx.x % 4 * 8;
  }

  static __device__ Words* staged(WarpSums& out, int n) {
    return reinterpret_cast<Words*>(out.values[threadIdx.y]) + n * warp_threads + threadIdx.x;
  }

  /// `left(step, half)` gives eight of the depth, for the lane's token in that half of the 16.
  template <class Left>
  __device__ void multiply(WarpSums& out, const Left& left) const {
    float sums[8][4] = {};
#pragma unroll
    for (int step = 0; step < steps; ++step) {
      const Words upper = left(step, 0);
      const Words lower = left(step, 1);
#pragma unroll
      for (int n = 0; n < 16; ++n) {
        const int word = n / 8 * 2;
        add_product(
            sums[n % 8],
            {upper.items[word], lower.items[word], upper.items[word + 1], lower.items[word + 1]},
            weight_pair(step, n % 8, word), weight_pair(step, n % 8, word + 1));
      }
    }
    __syncwarp();
    const int row = threadIdx.x / 4;
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      const int e = n / 2;
      const int i = n % 2 * 4;
      Four{{sums[i][e], sums[i + 1][e], sums[i + 2][e], sums[i + 3][e]}}.store(
          out.at(threadIdx.y, row + e / 2 * 8, threadIdx.x % 4 * 16 + e % 2 * 8 + i));
    }
  }

  /// Two neighbours along the depth.
  __device__ unsigned weight_pair(int step, int column, int word) const {
    if (WeightWay == Way::along) return weights_[step][column].items[word];
    return __byte_perm(weights_[step][2 * word].items[column / 2],
                       weights_[step][2 * word + 1].items[column / 2],
                       column % 2 == 0 ? 0x5410 : 0x7632);
  }

  Words weights_[steps][8];
};

}  // namespace train::narrow

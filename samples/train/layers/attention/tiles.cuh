// The building blocks of fused attention. A block of four warps owns 64 positions of one head,
// 16 to a warp, and streams tiles of 64 other positions through shared memory. Scores stay in
// registers, and products run on the tensor cores (mma.m16n8k16).
#pragma once

#include <cuda_pipeline.h>

#include "layers/common.cuh"

namespace train::attention {

inline constexpr int tile_rows = 64;
inline constexpr int threads = 128;

/// The padding puts the rows that one `ldmatrix` reads in different banks.
template <int D>
struct alignas(16) Tile {
  std::uint16_t rows[tile_rows][D + 8];
};

/// A warp's 16 by `Columns` matrix of sums, as the tensor cores spread it over the lanes.
template <int Columns>
struct Sums {
  float values[Columns / 8][4] = {};

  /// Calls `visit(j, e, half, column)` for each `values[j][e]`, which is in row `own_row(half)`.
  template <class Visit>
  static __device__ void each(const Visit& visit) {
#pragma unroll
    for (int j = 0; j < Columns / 8; ++j) {
#pragma unroll
      for (int e = 0; e < 4; ++e) visit(j, e, e / 2, j * 8 + threadIdx.x % 4 * 2 + e % 2);
    }
  }
};
using Scores = Sums<tile_rows>;

/// A warp's 16 by `Columns` bf16 matrix, as the left operand of a product.
template <int Columns>
struct Operand {
  unsigned words[Columns / 16][4];
};

__device__ inline int lane() { return threadIdx.x % warp_threads; }
__device__ inline int warp_row() { return threadIdx.x / warp_threads * 16; }
/// A lane has sums in two rows of the block's tile, which it shares with three other lanes.
__device__ inline int own_row(int half) { return warp_row() + lane() / 4 + half * 8; }

/// In a grid that goes along the heads in x, and along the sequences in y.
__device__ inline unsigned head_number() { return blockIdx.y * gridDim.x + blockIdx.x; }

/// For kernels that take one size of head.
template <int D>
struct Head {
  static __device__ int width() { return gridDim.x * D; }
  static __device__ float scale() { return rsqrtf(D); }
  /// For use with exp2.
  static __device__ float scale2() { return scale() * log2_e; }
};

/// Afterwards every load has landed, and every warp is done with what it read before.
__device__ inline void finish_loads() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
}

__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float dot_of_pairs(unsigned left, unsigned right) {
  return half_of(left, 0) * half_of(right, 0) + half_of(left, 1) * half_of(right, 1);
}

__device__ inline float dot_of_eights(uint4 left, uint4 right) {
  return (dot_of_pairs(left.x, right.x) + dot_of_pairs(left.y, right.y)) +
         (dot_of_pairs(left.z, right.z) + dot_of_pairs(left.w, right.w));
}

__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

template <bool Transposed>
__device__ void load_matrices(unsigned (&to)[4], unsigned address) {
  // NOLINTNEXTLINE(bugprone-branch-clone): the check does not read the assembly.
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
  }
}

template <bool Transposed>
__device__ void load_matrices(unsigned (&to)[4], const std::uint16_t* row) {
  load_matrices<Transposed>(to, shared_address(row));
}

__device__ inline void mma(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/// This warp's 16 rows of a tile.
template <int D>
__device__ Operand<D> own_rows(const Tile<D>& tile) {
  Operand<D> rows;
#pragma unroll
  for (int k = 0; k < D / 16; ++k) {
    load_matrices<false>(rows.words[k],
                         &tile.rows[warp_row() + lane() % 16][k * 16 + lane() / 16 * 8]);
  }
  return rows;
}

/// `rows` times the transpose of `tile`.
template <int D>
__device__ Scores dot_rows(const Operand<D>& rows, const Tile<D>& tile) {
  Scores scores;
#pragma unroll
  for (int k = 0; k < D / 16; ++k) {
#pragma unroll
    for (int j = 0; j < tile_rows / 16; ++j) {
      unsigned b[4];
      load_matrices<false>(
          b, &tile.rows[j * 16 + lane() % 8 + lane() / 16 * 8][k * 16 + lane() / 8 % 2 * 8]);
      mma(scores.values[2 * j], rows.words[k], b[0], b[1]);
      mma(scores.values[2 * j + 1], rows.words[k], b[2], b[3]);
    }
  }
  return scores;
}

/// Adds `weights`, rounded to bf16, times `tile`.
template <int D>
__device__ void add_product(Sums<D>& sums, const Scores& weights, const Tile<D>& tile) {
#pragma unroll
  for (int k = 0; k < tile_rows / 16; ++k) {
    const auto& left = weights.values[2 * k];
    const auto& right = weights.values[2 * k + 1];
    const unsigned a[4] = {bf16_pair(left[0], left[1]), bf16_pair(left[2], left[3]),
                           bf16_pair(right[0], right[1]), bf16_pair(right[2], right[3])};
#pragma unroll
    for (int j = 0; j < D / 16; ++j) {
      unsigned b[4];
      load_matrices<true>(b, &tile.rows[k * 16 + lane() % 16][j * 16 + lane() / 16 * 8]);
      mma(sums.values[2 * j], a, b[0], b[1]);
      mma(sums.values[2 * j + 1], a, b[2], b[3]);
    }
  }
}

/// For the tile on the diagonal, with queries in rows: hides the keys that come later.
__device__ inline void hide_future(Scores& scores) {
  Scores::each([&](int j, int e, int half, int column) {
    if (column > own_row(half)) scores.values[j][e] = -INFINITY;
  });
}

}  // namespace train::attention

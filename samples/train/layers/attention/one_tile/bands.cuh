// With a context of one tile, a kernel's time is all latency. So the work is spread thinly: a block
// owns a band of 16 positions of one head. Each of its warps first computes 16 by 16 scores,
// straight from global memory, and then 8 columns of the results.
#pragma once

#include "layers/attention/tiles.cuh"

namespace train::attention::one_tile {

inline constexpr int head_size = 32;
inline constexpr int band_rows = 16;
inline constexpr int bands = tile_rows / band_rows;
using H = Head<head_size>;
using Square = Sums<band_rows>;

/// The grid is (heads, sequences, bands).
inline dim3 band_grid(const Config& config, std::int64_t tokens) {
  return {static_cast<unsigned>(config.heads), static_cast<unsigned>(tokens / tile_rows), bands};
}

__device__ inline int warp() { return threadIdx.x / warp_threads; }
__device__ inline int band_row(int half) { return lane() / 4 + half * 8; }

/// Where a lane's upper row of a band starts, in a tensor with `parts` widths to a row.
__device__ inline std::size_t band_at(int band, int parts) {
  const unsigned token = blockIdx.y * tile_rows + band * band_rows + band_row(0);
  return std::size_t{token} * (parts * H::width()) + blockIdx.x * head_size;
}
/// The same in a tensor with one float for each query.
__device__ inline unsigned band_stats_at(int band) {
  return head_number() * tile_rows + band * band_rows + band_row(0);
}

/// For use before the wait for the previous kernel: the address is then worked out and translated
/// while that one runs. The L2 cache is coherent, so nothing stale is kept.
template <class T>
__device__ const T* prefetched(const T* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address) : "memory");
  return address;
}

/// A lane has 8 neighbouring elements of two rows. The tensor cores take them as other columns
/// than they are, which changes no dot product.
struct Band {
  /// `from` is the first of those elements.
  __device__ Band(const Bf16* from, int parts)
      : rows{*reinterpret_cast<const uint4*>(from),
             *reinterpret_cast<const uint4*>(from + 8 * parts * H::width())} {}

  /// Writes this warp's rows of `tile`.
  __device__ void share(Tile<head_size>& tile) const {
    for (int half = 0; half < 2; ++half) {
      *reinterpret_cast<uint4*>(&tile.rows[own_row(half)][lane() % 4 * 8]) = rows[half];
    }
  }

  uint4 rows[2];
};

/// `left` times the transpose of `right`.
__device__ inline Square dot_bands(const Band& left, const Band& right) {
  const auto& [upper, lower] = left.rows;
  Square sums;
  for (int j = 0; j < 2; ++j) {
    mma(sums.values[j], {upper.x, lower.x, upper.y, lower.y}, right.rows[j].x, right.rows[j].y);
    mma(sums.values[j], {upper.z, lower.z, upper.w, lower.w}, right.rows[j].z, right.rows[j].w);
  }
  return sums;
}

/// Writes this warp's rows of `tile`.
__device__ inline void share(const Square& square, Tile<band_rows>& tile) {
  Square::each([&](int j, int e, int half, int column) {
    if (e % 2 != 0) return;
    *reinterpret_cast<unsigned*>(&tile.rows[own_row(half)][column]) =
        bf16_pair(square.values[j][e], square.values[j][e + 1]);
  });
}

/// For each warp's square, that square or its transpose times this warp's 8 columns of its band.
struct Terms {
  template <bool Transposed>
  static __device__ Terms of(const Tile<band_rows>& squares, const Tile<head_size>& right) {
    Terms terms;
    unsigned columns[bands / 2][4];
    for (int i = 0; i < bands / 2; ++i) {
      load_matrices<true>(columns[i], &right.rows[i * warp_threads + lane()][warp() * 8]);
    }
    const int row = Transposed ? lane() % 8 + lane() / 16 * 8 : lane() % 16;
    const int column = Transposed ? lane() / 8 % 2 * 8 : lane() / 16 * 8;
#pragma unroll
    for (int i = 0; i < bands; ++i) {
      unsigned square[4];
      load_matrices<Transposed>(square, &squares.rows[i * band_rows + row][column]);
      mma(terms.values[i], square, columns[i / 2][i % 2 * 2], columns[i / 2][i % 2 * 2 + 1]);
    }
    return terms;
  }

  float values[bands][4] = {};
};

/// The first of the two columns that a lane has of `Terms`.
__device__ inline int term_column() { return warp() * 8 + lane() % 4 * 2; }

}  // namespace train::attention::one_tile

// Tiles of 64 by 64 in shared memory, and their ways to and from global memory and registers.
#pragma once

#include "layers/attention/hopper/barriers.cuh"
#include "layers/attention/hopper/launch.hpp"

namespace train::attention::hopper {

using Rows = Operand<head_size>;

/// A warp has 16 of its team's 64 rows, and each lane has sums in two of those.
__device__ inline int team_warp_row() { return warp_row() % tile_rows; }
__device__ inline int team_row(int half) { return team_warp_row() + lane() / 4 + half * 8; }

/// The copy engine and the tensor cores both shuffle the 16-byte chunks of a row by its number,
/// which spreads a column over all banks.
struct alignas(1024) Swizzled {
  __device__ unsigned chunk(int row, int index) const {
    return shared_address(this) + row * sizeof(chunks[0]) + (index ^ row % 8) * sizeof(uint4);
  }

  /// Starts a copy, whose bytes `barrier` must expect.
  __device__ void fetch(const CUtensorMap& map, int row, int column, Barrier& barrier) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(this)),
        "l"(&map), "r"(column), "r"(row), "r"(barrier.address())
        : "memory");
  }

  /// Starts a copy to global memory. `finish_sending` waits until the tile has been read.
  __device__ void send(const CUtensorMap& map, int row, int column) const {
    asm volatile(
        "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
        "cp.async.bulk.commit_group;" ::"l"(&map),
        "r"(column), "r"(row), "r"(shared_address(this))
        : "memory");
  }

  __device__ uint4 read(int row, int index) const {
    uint4 words;
    asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"(chunk(row, index))
                 : "memory");
    return words;
  }

  __device__ Rows warp_rows() const {
    Rows rows;
#pragma unroll
    for (int k = 0; k < 4; ++k) load_matrices<false>(rows.words[k], matrix_row(k));
    return rows;
  }

  __device__ void set_warp_rows(const Rows& rows) {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const auto& words = rows.words[k];
      asm volatile(
          "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0, %1, %2, %3};" ::"r"(words[0]),
          "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(matrix_row(k))
          : "memory");
    }
  }

  __device__ unsigned matrix_row(int k) const {
    return chunk(team_warp_row() + lane() % 16, 2 * k + lane() / 16);
  }

  uint4 chunks[tile_rows][head_size / 8];
};

__device__ inline void finish_sending() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

template <class Layout>
__device__ Layout& dynamic_shared() {
  extern __shared__ Swizzled first_tiles[];
  return *reinterpret_cast<Layout*>(first_tiles);
}

/// Starts to copy one float for each row of a tile.
__device__ inline void fetch_floats(float (&to)[tile_rows], const float* from, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(to)),
      "l"(from), "n"(sizeof(to)), "r"(barrier.address())
      : "memory");
}

/// For a tile on the diagonal: hides the scores to its right, or those to its left.
template <bool Right>
__device__ void hide(Scores& scores) {
  __syncwarp();  // Or the compiler turns the caller's branch into a selection on every tile.
  const int diagonal = team_row(0) - lane() % 4 * 2;
  Scores::each([&](int j, int e, int half, int) {
    const int offset = j * 8 + e % 2 - half * 8;
    if (Right ? offset > diagonal : offset < diagonal) scores.values[j][e] = -INFINITY;
  });
}

__device__ inline Rows rounded(const Scores& sums) {
  Rows rows;
  Scores::each([&](int j, int e, int half, int) {
    if (e % 2 != 0) return;
    rows.words[j / 2][j % 2 * 2 + half] = bf16_pair(sums.values[j][e], sums.values[j][e + 1]);
  });
  return rows;
}

/// Where a head lies. The last ones come first, because the product before has just written them.
struct Place {
  Place() = default;
  __device__ Place(const Heads& heads, unsigned turn)
      : head{static_cast<int>(last_first(turn, heads.count))},
        row{head / heads.per_sequence * heads.tiles * tile_rows},
        column{head % heads.per_sequence * head_size} {}

  int head;
  int row;
  int column;
};

}  // namespace train::attention::hopper

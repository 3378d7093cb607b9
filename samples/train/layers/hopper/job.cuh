// What a launch has to multiply, and which tiles fall to a block.
#pragma once

#include <cuda.h>

#include "layers/common.cuh"
#include "layers/hopper/tiling.hpp"

namespace train::hopper {

struct Tile {
  int row = 0;
  int column = 0;
  int product = 0;  ///< Of those in one launch.
  int split = 0;    ///< Which share of the depth.
};

/// Which of its cluster's two blocks this is.
__device__ inline int side() { return static_cast<int>(blockIdx.x % 2); }

__device__ inline Tile tile_of(const Tiling& tiling, int number) {
  if (tiling.sweep == Sweep::backwards) number = tiling.pairs() - 1 - number;
  const int band_size = tiling.band_tiles * tiling.column_pairs;
  const int first_row = number / band_size * tiling.band_tiles;
  const int rows = min(tiling.band_tiles, tiling.row_tiles - first_row);
  const int place = number % band_size;
  return {(first_row + place % rows) * tile_rows, (place / rows * 2 + side()) * tile_columns};
}

/// The usual job of a kernel: tokens times one weight. Another kind of job has the same members.
template <Way WeightWay, bool KeepsWeight = false>
struct OneProduct {
  static constexpr Way left_way = Way::along;
  static constexpr Way right_way = WeightWay;
  static constexpr bool keeps_right = KeepsWeight;  ///< See `kept_depth`.

  __device__ int depth_steps() const { return tiling.depth_steps; }
  __device__ int depth(const Tile&, int step) const { return step * tile_depth; }
  __device__ int pairs() const { return tiling.pairs(); }
  __device__ Tile tile(int number) const { return tile_of(tiling, number); }
  __device__ const CUtensorMap& left(const Tile&) const { return in; }
  __device__ const CUtensorMap& right(const Tile&) const { return weight; }

  const CUtensorMap& in;
  const CUtensorMap& weight;
  const Tiling& tiling;
};

/// The number of the pair of tiles that this cluster takes in a turn.
__device__ inline int pair_number(int turn) { return blockIdx.x / 2 + turn * (gridDim.x / 2); }

}  // namespace train::hopper

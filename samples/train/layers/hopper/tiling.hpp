// Which products the trainer's own Hopper kernels take, and how they are dealt to the blocks.
#pragma once

#include <cstdint>

#include "layers/layers.hpp"

namespace train::hopper {

inline constexpr int tile_rows = 128;
inline constexpr int tile_columns = 192;
inline constexpr int tile_depth = 64;
/// The two blocks of a cluster take neighbouring tiles, and share the left operand's loads.
inline constexpr int pair_columns = 2 * tile_columns;
/// At this depth, a block of GELU's kernels stays in one column of tiles, and keeps its part of the
/// weight in shared memory. Otherwise the weight is three quarters of what it asks of the L2 cache.
inline constexpr int kept_depth = 384;

/// Whether the card, and the code that was compiled for it, can run a product of this shape.
bool takes(sg::Queue& q, std::int64_t rows, std::int64_t columns, std::int64_t depth);

/// How many clusters the card runs at once.
int resident_pairs(sg::Queue& q);

/// Pairs of tiles are numbered down the rows of a band, then across, and then band by band.
/// Cluster c of n takes numbers c, c + n, and so on.
struct Tiling {
  using PlainArgument = void;

  constexpr int pairs() const { return row_tiles * column_pairs; }
  constexpr int columns() const { return column_pairs * pair_columns; }

  int row_tiles;
  int column_pairs;
  int depth_steps;
  int band_tiles;
  Sweep sweep;
};

}  // namespace train::hopper

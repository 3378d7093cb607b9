// Each team has a warp that takes its results away, and does its waiting for other blocks.
// See Note [One backward kernel].
#pragma once

#include "layers/attention/hopper/backward_plan.cuh"

namespace train::attention::hopper::backward_pass {

__device__ inline int load_acquire(const int* from) {
  int value = 0;
  asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
  return value;
}

__device__ inline void store_release(int* to, int value) {
  asm volatile("st.release.gpu.global.s32 [%0], %1;" ::"l"(to), "r"(value) : "memory");
}

/// Multiplies each 16 columns, transposed, by ones that pick which lanes get their sums. A lane
/// ends with those of two columns, in `sums[0]` and `sums[2]`.
__device__ inline void sum_columns(float (&sums)[4], const Swizzled& tile) {
#pragma unroll 1
  for (int band = 0; band < 4; ++band) {
    const unsigned ones = lane() / 8 == band ? 0x3f803f80 : 0;
    unsigned columns[4][4];
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const int first = k * 16 + lane() / 16 * 8;
      load_matrices<true>(columns[k], tile.chunk(first + lane() % 8, 2 * band + lane() / 8 % 2));
    }
    // The last comes first, or the compiler would wait for each load before the next.
    for (int k = 3; k >= 0; --k) mma(sums, columns[k], ones, ones);
  }
}

enum class Part { queries, keys, values };

/// Writes a tile of one part of the result, and its term of the bias's gradient.
__device__ inline void deliver(const Global& global, const Piece& piece, int in_span, Part part,
                               const Swizzled& grads) {
  const int row = piece.place.row + (piece.first_tile + in_span) * tile_rows;
  const int column = piece.place.column + static_cast<int>(part) * global.width();
  fence_async();
  if (lane() == 0) grads.send(global.qkv_grad, row, column);
  if (global.bias_partials != nullptr) {
    float sums[4] = {};
    // Moving every key alike changes no softmax, so theirs would add up to nothing but rounding.
    if (part != Part::keys) sum_columns(sums, grads);
    for (int half = 0; half < 2; ++half) {
      global.bias.store(global.bias_partials, row / tile_rows,
                        column + lane() % 4 * 16 + half * 8 + lane() / 4,
                        Pack<1>{{sums[2 * half]}});
    }
  }
  if (lane() == 0) finish_sending();
}

/// It meets the team's results in the order in which `Team::run` makes them.
__device__ inline void run_courier(Shared& shared, const Global& global, int team) {
  for (unsigned number = 0, steps = 0;; ++number) {
    const Piece piece = shared.take_piece(number);
    if (piece.place.head < 0) return;
    const int span = piece.first_tile / span_tiles;
    steps += global.heads.tiles - piece.first_tile;
    const auto await_earlier_spans = [&](int tile) {
      while (span > 0 && load_acquire(global.added_spans(piece, tile)) != span) {
      }
      shared.score_rings[team].filled(0).arrive_as_warp();
    };

    // The first turn has no tile of its own. It opens the next, and may have keys to send.
#pragma unroll 1
    for (int tile = global.heads.tiles + team; tile >= piece.first_tile; tile -= teams) {
      const int in_span = tile - piece.first_tile;
      // The team finishes a tile of keys just before each of two tiles of queries.
      const int keys = in_span >= teams ? late_keys(team) : early_keys(team);
      if (in_span == late_keys(team) + 1 || in_span == early_keys(team)) {
        const unsigned step = steps - 1 - keys;
        shared.keys_finished[keys].wait(number);
        deliver(global, piece, keys, Part::keys, shared.query_stage[step % query_stages].outs);
        shared.query_ring.release(step);
        deliver(global, piece, keys, Part::values, shared.keys_of(number, keys).values);
        shared.key_ring.release(key_use(number, keys));
      }

      if (tile < global.heads.tiles) {
        shared.terms_added[team].wait(score_use(tile));
        if (in_span >= span_tiles && lane() == 0)
          store_release(global.added_spans(piece, tile), span + 1);
      }
      if (in_span >= teams) await_earlier_spans(tile - teams);
      if (in_span < span_tiles) {
        deliver(global, piece, in_span, Part::queries, shared.keys_of(number, in_span).keys);
        shared.key_ring.release(key_use(number, in_span));
      }
    }
  }
}

}  // namespace train::attention::hopper::backward_pass

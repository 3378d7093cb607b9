// The warps that bring the teams their inputs. See Note [One backward kernel].
#pragma once

#include "layers/attention/hopper/backward_plan.cuh"

namespace train::attention::hopper::backward_pass {

__device__ inline Piece piece_for(unsigned ticket, const Heads& heads) {
  const unsigned spans = heads.tiles / span_tiles;
  Piece piece{};
  piece.place.head = -1;
  if (ticket >= heads.count * spans) return piece;
  const unsigned before = ticket / (heads.per_batch * spans) * heads.per_batch;
  const unsigned in_batch = min(heads.per_batch, heads.count - before);
  ticket -= before * spans;
  return {{heads, before + ticket % in_batch}, static_cast<int>(ticket / in_batch * span_tiles)};
}

/// For one thread, which takes the tickets and starts every copy.
__device__ inline void load_pieces(Shared& shared, const Global& global) {
  const int tiles = global.heads.tiles;
  for (unsigned number = 0, step = 0;; ++number) {
    const Piece piece = piece_for(atomicAdd(global.counters, 1), global.heads);
    const Place& place = piece.place;
    Barrier& announced = shared.piece_ring.claim(number);
    shared.pieces[number % 2] = piece;
    announced.arrive();
    if (place.head < 0) return;

    const auto load_keys = [&](int tile_in_span) {
      const int row = place.row + (piece.first_tile + tile_in_span) * tile_rows;
      KeyStage& stage = shared.keys_of(number, tile_in_span);
      Barrier& filled = shared.key_ring.claim(key_use(number, tile_in_span));
      filled.arrive_expecting(sizeof(stage));
      stage.keys.fetch(global.qkv, row, place.column + global.width(), filled);
      stage.values.fetch(global.qkv, row, place.column + 2 * global.width(), filled);
    };
    static_assert(span_tiles == 4);
    load_keys(3);
#pragma unroll 1
    for (int tile = tiles - 1; tile >= piece.first_tile; --tile, ++step) {
      const int row = place.row + tile * tile_rows;
      QueryStage& stage = shared.query_stage[step % query_stages];
      Barrier& filled = shared.query_ring.claim(step);
      filled.arrive_expecting(sizeof(stage) + sizeof(shared.log_sums[0]));
      stage.out_grads.fetch(global.out_grad, row, place.column, filled);
      stage.outs.fetch(global.out, row, place.column, filled);
      stage.queries.fetch(global.qkv, row, place.column, filled);
      fetch_floats(shared.log_sums[step % query_stages],
                   global.log_sums + (place.head * tiles + tile) * tile_rows, filled);
      // Each load comes in the order in which the last piece frees its place.
      if (tile == tiles - 1) {
        load_keys(2);
        load_keys(1);
      }
      if (tile == tiles - (number > 0 ? 2 : 1)) load_keys(0);
    }
  }
}

/// Eight bf16 numbers whose sum is `value`, to all its bits.
__device__ inline uint4 as_terms(float value) {
  const float first = half_of(bf16_pair(value, 0), 0);
  const unsigned pair = bf16_pair(first, value - first);
  return {pair, bf16_pair(value - first - half_of(pair, 1), 0), 0, 0};
}

/// For a whole team, with two threads to a query.
__device__ inline void compute_deltas(Shared& shared, int tiles) {
  for (unsigned number = 0, step = 0;; ++number) {
    const Piece piece = shared.take_piece(number);
    if (piece.place.head < 0) return;
#pragma unroll 1
    for (int in_span = tiles - 1 - piece.first_tile; in_span >= 0; --in_span, ++step) {
      const unsigned slot = step % query_stages;
      const QueryStage& stage = shared.query_stage[slot];
      shared.query_ring.await(step);
      const int row = team_warp_row() + lane() % 16;
      const int half = lane() / 16;
      float delta = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int chunk = half * 4 + i;
        delta += dot_of_eights(stage.outs.read(row, chunk), stage.out_grads.read(row, chunk));
      }
      delta += __shfl_xor_sync(whole_warp, delta, 16);
      const float log_sum = shared.log_sums[slot][row] * (1 / Head<head_size>::scale2());
      shared.offsets[slot][half][row] = as_terms(half == 0 ? log_sum : delta);
      if (half == 0) shared.deltas[slot][row] = delta;
      fence_async();
      shared.deltas_filled[slot].arrive_as_warp();
      // Off the diagonal, this stands in for the courier's release.
      if (in_span >= span_tiles && team_warp_row() == 0) shared.query_ring.release(step);
    }
  }
}

}  // namespace train::attention::hopper::backward_pass

// The warps that keep waiting for memory away from the teams. See Note [One backward kernel].
#pragma once

#include <cuda/atomic>

#include "layers/attention/hopper/backward_plan.cuh"

namespace train::attention::hopper::backward_pass {

struct Inputs {
  const CUtensorMap& qkv;
  const CUtensorMap& out;
  const CUtensorMap& out_grad;
  const float* log_sums;
};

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
__device__ inline void load_pieces(Shared& shared, const Inputs& inputs, const Results& results) {
  const int tiles = results.heads.tiles;
  for (unsigned number = 0, step = 0;; ++number) {
    const Piece piece = piece_for(atomicAdd(results.counters, 1), results.heads);
    const Place& place = piece.place;
    Barrier& announced = shared.piece_ring.claim(number);
    shared.pieces[number % 2] = piece;
    announced.arrive();
    if (place.head < 0) return;

    const auto load_keys = [&](int tile_in_span) {
      const unsigned use = key_use(number, tile_in_span);
      const int row = place.row + (piece.first_tile + tile_in_span) * tile_rows;
      KeyStage& stage = shared.key_stage[use % key_stages];
      Barrier& filled = shared.key_ring.claim(use);
      fence_async();  // Results were staged there.
      filled.arrive_expecting(sizeof(stage));
      stage.keys.fetch(inputs.qkv, row, place.column + results.width(), filled);
      stage.values.fetch(inputs.qkv, row, place.column + 2 * results.width(), filled);
    };
    load_keys(span_tiles - 1);
#pragma unroll 1
    for (int tile = tiles - 1; tile >= piece.first_tile; --tile, ++step) {
      const int row = place.row + tile * tile_rows;
      QueryStage& stage = shared.query_stage[step % query_stages];
      Barrier& filled = shared.query_ring.claim(step);
      filled.arrive_expecting(sizeof(stage) + sizeof(shared.log_sums[0]));
      stage.out_grads.fetch(inputs.out_grad, row, place.column, filled);
      stage.outs.fetch(inputs.out, row, place.column, filled);
      stage.queries.fetch(inputs.qkv, row, place.column, filled);
      fetch_floats(shared.log_sums[step % query_stages],
                   inputs.log_sums + (place.head * tiles + tile) * tile_rows, filled);
      if (tile < tiles - 1) continue;
#pragma unroll 1
      for (int rest = span_tiles - 2; rest >= 0; --rest) load_keys(rest);
    }
  }
}

/// For one warp.
__device__ inline void compute_deltas(Shared& shared, int tiles) {
  for (unsigned number = 0, step = 0;; ++number) {
    const Piece piece = shared.take_piece(number);
    if (piece.place.head < 0) return;
#pragma unroll 1
    for (int tile = piece.first_tile; tile < tiles; ++tile, ++step) {
      const QueryStage& stage = shared.query_stage[step % query_stages];
      shared.query_ring.await(step);
#pragma unroll 1
      for (int row = lane(); row < tile_rows; row += warp_threads) {
        float delta = 0;
#pragma unroll
        for (int chunk = 0; chunk < head_size / 8; ++chunk) {
          const uint4 out = stage.outs.read(row, chunk);
          const uint4 grad = stage.out_grads.read(row, chunk);
          delta += dot_of_pairs(out.x, grad.x) + dot_of_pairs(out.y, grad.y) +
                   dot_of_pairs(out.z, grad.z) + dot_of_pairs(out.w, grad.w);
        }
        shared.deltas[step % query_stages][row] = delta;
      }
      shared.deltas_filled[step % query_stages].arrive_as_warp();
    }
  }
}

/// For one warp. It tells `team` when a running sum is theirs, and then passes the sum on.
__device__ inline void relay_sums(Shared& shared, const Results& results, int team) {
  for (unsigned number = 0;; ++number) {
    const Piece piece = shared.take_piece(number);
    if (piece.place.head < 0) return;
    const int span = piece.first_tile / span_tiles;
#pragma unroll 1
    for (int tile = results.heads.tiles - teams + team; lane() == 0 && tile >= piece.first_tile;
         tile -= teams) {
      const cuda::atomic_ref<int, cuda::thread_scope_device> added{
          *results.added_spans(piece, tile)};
      while (span > 0 && added.load(cuda::memory_order_acquire) != span) {
      }
      shared.sum_rings[team].filled(0).arrive();
      shared.sum_rings[team].claim(use_for(tile) + 1);
      if (tile / span_tiles > span) added.store(span + 1, cuda::memory_order_release);
    }
    __syncwarp();
  }
}

}  // namespace train::attention::hopper::backward_pass

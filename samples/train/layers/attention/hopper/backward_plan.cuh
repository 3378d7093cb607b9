// Note [One backward kernel]
// A piece of work is a span of 256 keys of one head. A block keeps their gradients in registers
// while it steps through the tiles of queries that see them, from the last to the first. So the
// probabilities are computed once, and a pair of tiles takes five products rather than seven.
//
// A query's gradient has a term from each span before it. Those are added in the order of the
// spans: each waits for a count in global memory, adds its term to a running sum there, and raises
// the count. The last, which holds the diagonal, writes the result.
//
// That cannot deadlock, however few blocks run at once. Blocks take pieces by ticket once they run,
// and work on them in that order. A piece waits only for one with a lower ticket, so the lowest
// unfinished piece is always in a running block, and waits for nothing.
//
// Two teams do all the products, and little else. A loader starts the copies, a third team works
// out each query's delta, and two couriers write the results and do the waiting for other blocks.
#pragma once

#include "layers/attention/bias_sums.cuh"
#include "layers/attention/hopper/swizzled.cuh"

namespace train::attention::hopper::backward_pass {

/// The teams that compute. Two more serve them.
inline constexpr int teams = 2;
inline constexpr unsigned query_stages = 3;
/// One more than a span, so that the next piece's keys can come early.
inline constexpr unsigned key_stages = span_tiles + 1;

struct Piece {
  Place place;     ///< A head of -1 says that there is no more work.
  int first_tile;  ///< Of the span.
};

/// The kernel's tensors, and their layout.
struct Global {
  /// The spans whose terms are in the running sum for a tile of queries.
  __device__ int* added_spans(const Piece& piece, int tile) const {
    return counters + 1 + piece.place.head * heads.tiles + tile;
  }
  /// It is in the order of a team's registers. Tiles of the first span need none.
  __device__ float4* running_sum(const Piece& piece, int tile) const {
    const std::size_t index = piece.place.head * (heads.tiles - span_tiles) + tile - span_tiles;
    return reinterpret_cast<float4*>(running_sums + index * tile_rows * head_size);
  }
  __device__ int width() const { return heads.per_sequence * head_size; }

  const CUtensorMap& qkv_grad;
  const CUtensorMap& qkv;
  const CUtensorMap& out;
  const CUtensorMap& out_grad;
  const float* log_sums;
  float* bias_partials;
  float* running_sums;
  int* counters;  ///< They start at zero. The first gives out the tickets.
  Heads heads;
  BiasGroups bias;
};

/// When a tile has served, a gradient waits in its place to be sent: that of the diagonal's queries
/// in `keys`, of the values in `values`, and of the keys in the diagonal's `outs`.
struct KeyStage {
  Swizzled keys;
  Swizzled values;
};

struct QueryStage {
  Swizzled queries;
  Swizzled out_grads;
  Swizzled outs;
};

/// The use of `key_ring` for a tile of a block's `number`th piece. The last tile is freed first.
__device__ inline unsigned key_use(unsigned number, int tile_in_span) {
  return number * span_tiles + span_tiles - 1 - tile_in_span;
}

/// Teams take turns at the queries' gradients: even tiles are team 0's, and odd ones team 1's.
struct Shared {
  __device__ void init() {
    constexpr int warps = teams * team_warps;
    piece_ring.init(1, warps + team_warps + teams);
    key_ring.init(1, 2);
    query_ring.init(1, warps + 1);
    for (Barrier& barrier : deltas_filled) barrier.init(team_warps);
    for (Barrier& barrier : keys_finished) barrier.init(team_warps);
    for (Barrier& barrier : terms_added) barrier.init(team_warps);
    for (Ring<1>& ring : score_rings) ring.init(warps + 1, team_warps);
    for (uint4& row : minus_halves) row = {bf16_pair(-.5F, -.5F), bf16_pair(-.5F, -.5F), 0, 0};
    fence_async();
  }

  /// Every warp but the loader's takes every piece.
  __device__ Piece take_piece(unsigned number) {
    piece_ring.await(number);
    Piece piece = pieces[number % 2];
    for (int* word :
         {&piece.place.head, &piece.place.row, &piece.place.column, &piece.first_tile}) {
      *word = uniform(*word);
    }
    piece_ring.release(number);
    return piece;
  }

  __device__ KeyStage& keys_of(unsigned number, int tile_in_span) {
    return key_stage[key_use(number, tile_in_span) % key_stages];
  }

  KeyStage key_stage[key_stages];
  QueryStage query_stage[query_stages];
  /// For each team's next tile of queries. Keys are in rows.
  Swizzled score_grads[teams][span_tiles];
  /// For each query, eight bf16 terms of what its scores lose before the exponential, and eight of
  /// its delta. In that form, the tensor cores do those subtractions.
  uint4 offsets[query_stages][2][tile_rows];
  uint4 minus_halves[8];
  float log_sums[query_stages][tile_rows];
  float deltas[query_stages][tile_rows];  ///< For dropout, which scales before it subtracts.
  Piece pieces[2];

  Ring<2> piece_ring;
  /// Released as each of its two gradients has been sent.
  Ring<key_stages> key_ring;
  /// Released by the teams, and on the diagonal by the courier that sends `outs`.
  Ring<query_stages> query_ring;
  Barrier deltas_filled[query_stages];
  Barrier keys_finished[span_tiles];
  /// Filled by both teams, and by a courier once the earlier spans have added their terms.
  Ring<1> score_rings[teams];
  Barrier terms_added[teams];
};

static_assert(sizeof(Shared) <= 227 * 1024, "the most that Hopper gives a block");

/// With tiles 0 and 3 against 1 and 2, the teams have equal shares of the diagonal.
__device__ inline int early_keys(int team) { return team; }
__device__ inline int late_keys(int team) { return span_tiles - 1 - team; }

/// A use of `score_rings`, or a phase of `terms_added`. It is right in its lowest bit, because
/// each piece has an even number of them.
__device__ inline unsigned score_use(unsigned tile) { return tile / teams + 1; }

}  // namespace train::attention::hopper::backward_pass

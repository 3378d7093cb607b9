// A team's share of one piece of the backward pass. See Note [One backward kernel].
#pragma once

#include "layers/attention/hopper/backward_plan.cuh"
#include "layers/attention/hopper/products.cuh"

namespace train::attention::hopper::backward_pass {

template <bool Drops>
class Team {
 public:
  __device__ Team(Shared& shared, const Results& results, const Dropout& dropout, int team,
                  const Piece& piece, unsigned number)
      : shared_{shared},
        results_{results},
        mask_{Drops ? dropout : Dropout{}, static_cast<unsigned>(piece.place.head)},
        team_{team},
        piece_{piece},
        number_{number} {}

  /// `step` counts the block's tiles of queries.
  __device__ void run(unsigned& step) {
    // With tiles 0 and 3 against 1 and 2, the teams have equal shares of the diagonal.
    Keys early{team_};
    Keys late{span_tiles - 1 - team_};
    const int tiles = results_.heads.tiles;
#pragma unroll 1
    for (int tile = tiles - 1; tile >= piece_.first_tile - 1; --tile) {
      const int in_span = tile - piece_.first_tile;
      Ring<1>& score_ring = shared_.score_rings[tile & 1];
      if (in_span >= 0) {
        shared_.deltas_filled[step % query_stages].wait(step / query_stages);
        score_ring.claim(use_for(tile));
      }
      if (in_span >= late.in_span) differentiate(late, tile, step);
      if (in_span == late.in_span) finish(late);
      // Half a step late, so that the other team has long written its part.
      if (tile + 1 < tiles && ((tile + 1) & 1) == team_) add_query_grads(tile + 1);
      if (in_span >= early.in_span) differentiate(early, tile, step);
      if (in_span >= 0) {
        score_ring.filled(0).arrive_as_warp();
        shared_.query_ring.release(step++);
      }
      if (in_span == early.in_span) finish(early);
    }
  }

 private:
  using H = Head<head_size>;

  struct Keys {
    int in_span;
    Scores key_grads{};
    Scores value_grads{};
  };

  __device__ KeyStage& key_stage(int in_span) const {
    return shared_.key_stage[key_use(number_, in_span) % key_stages];
  }

  /// One tile of keys, in rows, against one of queries, in columns.
  __device__ void differentiate(Keys& own, int tile, unsigned step) {
    if (tile == results_.heads.tiles - 1) shared_.key_ring.await(key_use(number_, own.in_span));
    const int key_tile = piece_.first_tile + own.in_span;
    const QueryStage& stage = shared_.query_stage[step % query_stages];
    const float* log_sums = shared_.log_sums[step % query_stages];
    const float* deltas = shared_.deltas[step % query_stages];
    Scores weights;
    Scores grads;
    pin(own.key_grads);
    pin(own.value_grads);
    start_dot_rows(weights, key_stage(own.in_span).keys, stage.queries);
    start_dot_rows(grads, key_stage(own.in_span).values, stage.out_grads);
    finish_products<1>(weights);
    if (tile == key_tile) hide<false>(weights);
    Scores::each([&](int j, int e, int, int column) {
      const float log_sum = Pack<2>::load(log_sums + column - e % 2)[e % 2];
      weights.values[j][e] = fast_exp2(weights.values[j][e] * H::scale2() - log_sum);
    });
    finish_products(grads);
    Scores::each([&](int j, int e, int half, int column) {
      const unsigned query = tile * tile_rows + column;
      const unsigned index = (query * results_.heads.tiles + key_tile) * tile_rows + team_row(half);
      const float factor = Drops ? mask_.factor(index) : 1;
      const float delta = Pack<2>::load(deltas + column - e % 2)[e % 2];
      grads.values[j][e] = weights.values[j][e] * (grads.values[j][e] * factor - delta);
      weights.values[j][e] *= factor;
    });
    Rows rounded_grads = rounded(grads);
    Rows rounded_weights = rounded(weights);
    pin(rounded_grads);
    pin(rounded_weights);
    start_adding(own.value_grads, rounded_weights, stage.out_grads);
    start_adding(own.key_grads, rounded_grads, stage.queries);
    shared_.score_grads[tile & 1][own.in_span].set_warp_rows(rounded_grads);
    fence_async();
    finish_products(own.key_grads, own.value_grads);
  }

  __device__ void finish(Keys& own) {
    Swizzled& staging = key_stage(own.in_span).values;
    store(piece_.first_tile + own.in_span, 1, own.key_grads, H::scale(), staging);
    store(piece_.first_tile + own.in_span, 2, own.value_grads, 1, staging);
    shared_.key_ring.release(key_use(number_, own.in_span));
  }

  /// Adds this span's term to the gradient of a tile of queries.
  __device__ void add_query_grads(int tile) {
    const int in_span = tile - piece_.first_tile;
    Ring<1>& score_ring = shared_.score_rings[team_];
    float4* running_sum = results_.running_sum(piece_, tile) + threadIdx.x % team_threads;
    float4 earlier[8] = {};
    shared_.sum_rings[team_].await(use_for(tile));
    if (piece_.first_tile > 0) {
      for (int j = 0; j < 8; ++j) earlier[j] = __ldcg(running_sum + j * team_threads);
    }
    score_ring.await(use_for(tile));
    Scores sums;
    pin(sums);
#pragma unroll 1
    for (int i = 0; i < min(in_span + 1, span_tiles); ++i) {
      start_adding(sums, shared_.score_grads[team_][i], key_stage(i).keys);
    }
    finish_products(sums);
    const bool is_last_term = in_span < span_tiles;
    if (is_last_term) {
      shared_.key_ring.release(key_use(number_, in_span));
    } else {
      score_ring.release(0);
    }
    for (int j = 0; j < 8; ++j) {
      const float terms[] = {earlier[j].x, earlier[j].y, earlier[j].z, earlier[j].w};
      for (int e = 0; e < 4; ++e) sums.values[j][e] += terms[e];
    }
    if (is_last_term) {
      sync_team(team_);  // Every warp has read the tile that now serves for staging.
      store(tile, 0, sums, H::scale(), shared_.score_grads[team_][0]);
      score_ring.release(0);
    } else {
      for (int j = 0; j < 8; ++j) {
        const auto& four = sums.values[j];
        __stcg(running_sum + j * team_threads, float4{four[0], four[1], four[2], four[3]});
      }
    }
    shared_.sum_rings[team_].release(0);
  }

  /// Writes a tile of one part of the result, and the sums of its columns.
  __device__ void store(int tile, int part, Scores& sums, float scale, Swizzled& staging) {
    const unsigned stride = 3 * results_.width();
    const unsigned row = piece_.place.row + tile * tile_rows;
    const unsigned column = piece_.place.column + part * results_.width();
    Scores::each([&](int j, int e, int, int) { sums.values[j][e] *= scale; });
    store_tile(results_.qkv_grad + std::size_t{row} * stride + column, stride, sums, staging);
    sync_team(team_);
    if (results_.bias_partials == nullptr) return;

    // Each warp multiplies 16 columns, transposed, by ones.
    constexpr unsigned ones = 0x3f803f80;
    float totals[4] = {};
#pragma unroll
    for (int first = 0; first < tile_rows; first += 16) {
      unsigned columns[4];
      load_matrices<true>(columns, staging.chunk(first + lane() % 8 + lane() / 16 * 8,
                                                 team_warp_row() / 8 + lane() / 8 % 2));
      mma(totals, columns, ones, ones);
    }
    if (const int half = lane() % 4; half < 2) {
      results_.bias.store(results_.bias_partials, row / tile_rows, column + team_row(half),
                          Pack<1>{{half == 0 ? totals[0] : totals[2]}});
    }
    sync_team(team_);
  }

  Shared& shared_;
  const Results& results_;
  DropoutMask mask_;
  int team_;
  Piece piece_;
  unsigned number_;
};

}  // namespace train::attention::hopper::backward_pass

// A team's share of one piece of the backward pass. See Note [One backward kernel].
#pragma once

#include "layers/attention/hopper/backward_plan.cuh"
#include "layers/attention/hopper/products.cuh"

namespace train::attention::hopper::backward_pass {

__device__ inline void add_in_place(float4* to, float4 terms) {
  asm volatile("red.relaxed.gpu.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(terms.x),
               "f"(terms.y), "f"(terms.z), "f"(terms.w)
               : "memory");
}

template <bool Drops>
class Team {
 public:
  __device__ Team(Shared& shared, const Global& global, const Dropout& dropout, int team,
                  const Piece& piece, unsigned number)
      : shared_{shared},
        global_{global},
        mask_{Drops ? dropout : Dropout{}, static_cast<unsigned>(piece.place.head)},
        team_{team},
        piece_{piece},
        number_{number} {}

  /// `step` counts the block's tiles of queries.
  __device__ void run(unsigned& step) {
    Keys early{early_keys(team_)};
    Keys late{late_keys(team_)};
    const int tiles = global_.heads.tiles;
#pragma unroll 1
    for (int tile = tiles - 1; tile >= piece_.first_tile - 1; --tile) {
      if (tile >= piece_.first_tile) meet_queries(early, late, tile, step++);
      // One step late, so that the other team has long written its part.
      if (tile + 1 < tiles && ((tile + 1) & 1) == team_) add_query_grads(tile + 1);
    }
  }

 private:
  using H = Head<head_size>;

  struct Keys {
    int in_span;
    Scores key_grads{};
    Scores value_grads{};
  };

  __device__ KeyStage& key_stage(int in_span) const { return shared_.keys_of(number_, in_span); }

  __device__ void meet_queries(Keys& early, Keys& late, int tile, unsigned step) {
    const int in_span = tile - piece_.first_tile;
    Ring<1>& score_ring = shared_.score_rings[tile & 1];
    Swizzled* score_grads = shared_.score_grads[tile & 1];
    shared_.deltas_filled[step % query_stages].wait(step / query_stages);
    if (in_span >= late.in_span) {
      differentiate(late, tile, step, [&](const Rows& grads) {
        score_ring.claim(score_use(tile));
        score_grads[late.in_span].set_warp_rows(grads);
      });
    }
    if (in_span == late.in_span) finish(late, step);
    if (in_span >= early.in_span) {
      differentiate(early, tile, step, [&](const Rows& grads) {
        if (in_span < late.in_span) score_ring.claim(score_use(tile));
        score_grads[early.in_span].set_warp_rows(grads);
        fence_async();
      });
    } else {
      score_ring.claim(score_use(tile));  // Or the arrival below could count for the last use.
    }
    score_ring.filled(0).arrive_as_warp();
    shared_.query_ring.release(step);
    if (in_span == early.in_span) finish(early, step);
  }

  /// One tile of keys, in rows, against one of queries, in columns. `keep` gets the gradients of
  /// the scores while the last products run.
  template <class Keep>
  __device__ void differentiate(Keys& own, int tile, unsigned step, const Keep& keep) {
    if (tile == global_.heads.tiles - 1) shared_.key_ring.await(key_use(number_, own.in_span));
    const int key_tile = piece_.first_tile + own.in_span;
    const QueryStage& stage = shared_.query_stage[step % query_stages];
    const KeyStage& owned = key_stage(own.in_span);
    Scores weights;
    Scores grads;
    pin(own.key_grads);
    pin(own.value_grads);
    const auto& offsets = shared_.offsets[step % query_stages];
    start_dot_rows(weights, owned.keys, stage.queries, shared_.minus_halves, offsets[0]);
    if constexpr (Drops) {
      start_dot_rows(grads, owned.values, stage.out_grads);
    } else {
      start_dot_rows(grads, owned.values, stage.out_grads, shared_.minus_halves, offsets[1]);
    }
    finish_products<1>(weights);
    if (tile == key_tile) hide<false>(weights);
    Scores::each([&](int j, int e, int, int) {
      weights.values[j][e] = fast_exp2(weights.values[j][e] * H::scale2());
    });
    finish_products(grads);
    Scores::each([&](int j, int e, int half, int column) {
      const float probability = weights.values[j][e];
      if constexpr (Drops) {
        const unsigned query = tile * tile_rows + column;
        const float factor =
            mask_.factor((query * global_.heads.tiles + key_tile) * tile_rows + team_row(half));
        const auto deltas = Pack<2>::load(&shared_.deltas[step % query_stages][column - e % 2]);
        grads.values[j][e] = grads.values[j][e] * factor - deltas[e % 2];
        weights.values[j][e] *= factor;
      }
      grads.values[j][e] *= probability;
    });
    Rows rounded_grads = rounded(grads);
    Rows rounded_weights = rounded(weights);
    pin(rounded_grads);
    pin(rounded_weights);
    start_adding(own.value_grads, rounded_weights, stage.out_grads);
    start_adding(own.key_grads, rounded_grads, stage.queries);
    keep(rounded_grads);
    finish_products(own.key_grads, own.value_grads);
  }

  static __device__ Rows scaled(Scores& sums) {
    Scores::each([&](int j, int e, int, int) { sums.values[j][e] *= H::scale(); });
    return rounded(sums);
  }

  __device__ void finish(Keys& own, unsigned step) {
    key_stage(own.in_span).values.set_warp_rows(rounded(own.value_grads));
    shared_.query_stage[step % query_stages].outs.set_warp_rows(scaled(own.key_grads));
    shared_.keys_finished[own.in_span].arrive_as_warp();
  }

  /// Adds this span's term to the gradient of a tile of queries.
  __device__ void add_query_grads(int tile) {
    const int in_span = tile - piece_.first_tile;
    const Swizzled* score_grads = shared_.score_grads[team_];
    float4* running_sum = global_.running_sum(piece_, tile) + threadIdx.x % team_threads;
    shared_.score_rings[team_].await(score_use(tile));
    Scores sums;
    if (in_span >= span_tiles) {
      start_dot_columns(sums, score_grads[0], key_stage(0).keys);
#pragma unroll
      for (int i = 1; i < span_tiles; ++i) start_adding(sums, score_grads[i], key_stage(i).keys);
      finish_products(sums);
      shared_.score_rings[team_].release(0);
      const auto four = [&](int j) {
        return float4{sums.values[j][0], sums.values[j][1], sums.values[j][2], sums.values[j][3]};
      };
      if (piece_.first_tile == 0) {
        for (int j = 0; j < 8; ++j) __stcg(running_sum + j * team_threads, four(j));
      } else {  // Nobody else adds now. It is atomic only so that the old sum need not come here.
        for (int j = 0; j < 8; ++j) add_in_place(running_sum + j * team_threads, four(j));
      }
    } else {
      float4 earlier[8] = {};
      if (piece_.first_tile > 0) {
        for (int j = 0; j < 8; ++j) earlier[j] = __ldcg(running_sum + j * team_threads);
      }
      start_dot_columns(sums, score_grads[0], key_stage(0).keys);
#pragma unroll 1
      for (int i = 1; i <= in_span; ++i) start_adding(sums, score_grads[i], key_stage(i).keys);
      // The result will replace keys that the other team needs for the tile before. The
      // release below must follow this wait, or that team could get two phases ahead of it.
      shared_.score_rings[1 - team_].claim(score_use(tile + 1) + 1);
      finish_products(sums);
      shared_.score_rings[team_].release(0);
      sync_team(team_);  // No warp still reads the keys.
      for (int j = 0; j < 8; ++j) {
        const float terms[] = {earlier[j].x, earlier[j].y, earlier[j].z, earlier[j].w};
        for (int e = 0; e < 4; ++e) sums.values[j][e] += terms[e];
      }
      key_stage(in_span).keys.set_warp_rows(scaled(sums));
    }
    shared_.terms_added[team_].arrive_as_warp();
  }

  Shared& shared_;
  const Global& global_;
  DropoutMask mask_;
  int team_;
  Piece piece_;
  unsigned number_;
};

}  // namespace train::attention::hopper::backward_pass

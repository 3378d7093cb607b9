// Each of a block's two teams owns a tile of queries, and both read one stream of keys and values.
// Two blocks share a multiprocessor, so while some teams take exponentials, others multiply.
#include "layers/attention/hopper/products.cuh"
#include "layers/attention/paths.hpp"

namespace train::attention::hopper {
namespace {

constexpr int teams = 2;
constexpr unsigned stages = 4;
using H = Head<head_size>;

struct Shared {
  Swizzled queries[teams];
  Swizzled keys[stages];
  Swizzled values[stages];
  Barrier queries_filled;
  Barrier filled[stages];
  unsigned finished_warps[stages];
};

/// Softmax is computed online: each query keeps its largest score so far, and rescales its sums
/// when that grows.
struct Softmax {
  /// Turns `scores` into weights.
  __device__ void absorb(Scores& scores) {
    float new_top[2] = {top[0], top[1]};
    Scores::each([&](int j, int e, int half, int) {
      new_top[half] = fmaxf(new_top[half], scores.values[j][e]);
    });
    float shrink[2];
    for (int half = 0; half < 2; ++half) {
      new_top[half] = lane_max<4>(new_top[half]);
      shrink[half] = fast_exp2((top[half] - new_top[half]) * H::scale2());
      top[half] = new_top[half];
      sum[half] *= shrink[half];
    }
    Scores::each([&](int j, int e, int half, int) {
      mixed.values[j][e] *= shrink[half];
      scores.values[j][e] = fast_exp2(scores.values[j][e] * H::scale2() - top[half] * H::scale2());
      sum[half] += scores.values[j][e];
    });
  }

  __device__ void finish(float* log_sums) {
    for (int half = 0; half < 2; ++half) {
      sum[half] = lane_sum<4>(sum[half]);
      if (lane() % 4 == 0) log_sums[team_row(half)] = top[half] * H::scale2() + __log2f(sum[half]);
      sum[half] = __fdividef(1, sum[half]);
    }
    Scores::each([&](int j, int e, int half, int) { mixed.values[j][e] *= sum[half]; });
  }

  Scores mixed;
  float top[2] = {-INFINITY, -INFINITY};
  float sum[2] = {};
};

/// The grid is (heads of a batch, pairs of tiles, batches).
template <bool Drops>
__global__ void __launch_bounds__(teams* team_threads, 2)
    hopper_attend_kernel(sg::EarlyStart start, Bf16* /*out*/, float* log_sums, const Bf16* /*qkv*/,
                         const __grid_constant__ CUtensorMap out,
                         const __grid_constant__ CUtensorMap qkv, Heads heads, Dropout dropout) {
  if constexpr (is_target) {
    Shared& shared = dynamic_shared<Shared>();
    const int warp = uniform(threadIdx.x / warp_threads);
    const int team = warp / team_warps;
    const int turn = blockIdx.z * gridDim.x + blockIdx.x;
    const Place place{heads, static_cast<unsigned>(turn)};
    const int width = heads.per_sequence * head_size;
    const unsigned steps = heads.tiles - blockIdx.y * teams;
    const unsigned tile = steps - 1 - team;
    if (threadIdx.x < stages) {
      if (threadIdx.x == 0) shared.queries_filled.init(1);
      shared.filled[threadIdx.x].init(1);
      shared.finished_warps[threadIdx.x] = 0;
      fence_async();
    }
    __syncthreads();
    start.wait();
    if (turn >= heads.count) return;

    const auto fetch = [&](unsigned step) {
      Barrier& filled = shared.filled[step % stages];
      const int row = place.row + step * tile_rows;
      filled.arrive_expecting(2 * sizeof(Swizzled));
      shared.keys[step % stages].fetch(qkv, row, place.column + width, filled);
      shared.values[step % stages].fetch(qkv, row, place.column + 2 * width, filled);
    };
    if (warp == 0 && is_elected()) {
      shared.queries_filled.arrive_expecting(sizeof(shared.queries));
      for (int i = 0; i < teams; ++i) {
        shared.queries[i].fetch(qkv, place.row + (tile - i) * tile_rows, place.column,
                                shared.queries_filled);
      }
      for (unsigned step = 0; step < min(stages, steps); ++step) fetch(step);
    }
    const DropoutMask mask{Drops ? dropout : Dropout{}, static_cast<unsigned>(place.head)};
    shared.queries_filled.wait(0);
    const Rows queries = shared.queries[team].warp_rows();

    Softmax softmax;
    const auto attend_to = [&](unsigned step, bool is_diagonal) {
      Scores scores;
      shared.filled[step % stages].wait(step / stages);
      start_dot_rows(scores, queries, shared.keys[step % stages]);
      finish_products(scores);
      if (is_diagonal) hide<true>(scores);
      softmax.absorb(scores);
      if constexpr (Drops) {
        Scores::each([&](int j, int e, int half, int column) {
          const unsigned query = tile * tile_rows + team_row(half);
          scores.values[j][e] *= mask.factor((query * heads.tiles + step) * tile_rows + column);
        });
      }
      Rows weights = rounded(scores);
      pin(weights);
      pin(softmax.mixed);
      start_adding(softmax.mixed, weights, shared.values[step % stages]);
      finish_products(softmax.mixed);
    };
    for (unsigned step = 0; step < tile; ++step) {
      attend_to(step, false);
      // The last warp to leave a stage fills it again, so no warp ever waits for another.
      constexpr unsigned last = teams * team_warps - 1;
      if (step + stages < steps && is_elected() &&
          atomicInc(&shared.finished_warps[step % stages], last) == last) {
        fetch(step + stages);
      }
    }
    attend_to(tile, true);

    softmax.finish(log_sums + (place.head * heads.tiles + tile) * tile_rows);
    shared.queries[team].set_warp_rows(rounded(softmax.mixed));
    fence_async();
    sync_team(team);
    if (warp % team_warps == 0 && is_elected()) {
      shared.queries[team].send(out, place.row + tile * tile_rows, place.column);
      finish_sending();
    }
  }
}

}  // namespace

void forward(sg::Queue& q, const Config& config, const Attended& result, const Halves& qkv,
             const Dropout& dropout) {
  const Heads heads{config, qkv.shape()[0]};
  const auto kernel =
      dropout.threshold != 0 ? hopper_attend_kernel<true> : hopper_attend_kernel<false>;
  const dim3 grid(heads.per_batch, heads.tiles / teams, blocks_for(heads.count, heads.per_batch));
  q.launch(kernel, grid, teams * team_threads, reserve_shared(q, kernel, sizeof(Shared)),
           result.out, result.log_sums, qkv, TilesOf{result.out}, TilesOf{qkv}, heads, dropout);
}

}  // namespace train::attention::hopper

// One block to a multiprocessor, with two teams that compute and two that serve them.
// See Note [One backward kernel].
#include <algorithm>

#include "layers/attention/hopper/backward_courier.cuh"
#include "layers/attention/hopper/backward_inputs.cuh"
#include "layers/attention/hopper/backward_team.cuh"

namespace train::attention::hopper {
namespace {

using namespace backward_pass;

constexpr int block_threads = (teams + 2) * team_threads;

template <bool Drops>
__global__ void __launch_bounds__(block_threads, 1)
    hopper_grads_kernel(sg::EarlyStart start, Bf16* /*qkv_grad*/, float* bias_partials,
                        float* running_sums, int* counters, const float* log_sums,
                        const Bf16* /*qkv*/, const Bf16* /*out*/, const Bf16* /*out_grad*/,
                        const __grid_constant__ CUtensorMap qkv_grad,
                        const __grid_constant__ CUtensorMap qkv,
                        const __grid_constant__ CUtensorMap out,
                        const __grid_constant__ CUtensorMap out_grad, Heads heads, BiasGroups bias,
                        Dropout dropout) {
  if constexpr (is_target) {
    Shared& shared = dynamic_shared<Shared>();
    const Global global{qkv_grad,      qkv,          out,      out_grad, log_sums,
                        bias_partials, running_sums, counters, heads,    bias};
    const int warp = uniform(threadIdx.x / warp_threads);
    if (threadIdx.x == 0) shared.init();
    __syncthreads();
    start.wait();

    // The teams that compute take the others' registers: their sums alone fill 192.
    const int team = warp / team_warps;
    if (team == teams) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
      compute_deltas(shared, heads.tiles);
    } else if (team > teams) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
      const int role = warp % team_warps;
      if (role < teams) {
        run_courier(shared, global, role);
      } else if (role == teams && is_elected()) {
        load_pieces(shared, global);
      }
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 224;");
      for (unsigned number = 0, step = 0;; ++number) {
        const Piece piece = shared.take_piece(number);
        if (piece.place.head < 0) break;
        Team<Drops>{shared, global, dropout, team, piece, number}.run(step);
      }
    }
  }
}

}  // namespace

void backward(sg::Queue& q, const Config& config, const Backward& tensors, const Dropout& dropout) {
  const auto& [qkv_grad, bias_partials, out_grad, qkv, saved] = tensors;
  const Heads heads{config, qkv.shape()[0]};
  const auto counters = q.zeros<int>({1 + heads.count * heads.tiles}, "attention counters");
  Floats running_sums;
  if (heads.tiles > span_tiles) {
    running_sums = q.empty<float>({heads.count, heads.tiles - span_tiles, tile_rows * head_size},
                                  "query gradient sums");
  }
  const auto kernel =
      dropout.threshold != 0 ? hopper_grads_kernel<true> : hopper_grads_kernel<false>;
  const int blocks = std::min(heads.count * heads.tiles / span_tiles, multiprocessors(q));
  q.launch(kernel, blocks, block_threads, reserve_shared(q, kernel, sizeof(Shared)), qkv_grad,
           bias_partials, running_sums, counters, saved.log_sums, qkv, saved.out, out_grad,
           TilesOf{qkv_grad}, TilesOf{qkv}, TilesOf{saved.out}, TilesOf{out_grad}, heads,
           BiasGroups{tensors, tokens_per_group}, dropout);
}

}  // namespace train::attention::hopper

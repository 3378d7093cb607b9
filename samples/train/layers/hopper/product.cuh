// A bf16 matrix product for Hopper, to which a layer adds what happens to the sums.
//
// A block stays for many tiles. One thread feeds a ring of stages through the copy engine. Two
// teams of four warps take the tiles in turn, so one team's epilogue runs while the other has the
// tensor cores. That is what makes an epilogue with much arithmetic or traffic nearly free.
#pragma once

#include <algorithm>
#include <limits>

#include "layers/hopper/boxes.hpp"
#include "layers/hopper/worker.cuh"
#include "layers/shared_memory.hpp"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define TRAIN_PRODUCT_KERNEL \
  __global__ void __cluster_dims__(2, 1, 1) __launch_bounds__(hopper::threads, 1)
#else
#define TRAIN_PRODUCT_KERNEL __global__ void
#endif
#define TRAIN_MAP const __grid_constant__ CUtensorMap

namespace train::hopper {

inline constexpr int threads = 3 * team_threads;

/// The whole of a kernel. Each thread of the two teams runs `work(worker)`.
template <class Job, class Work>
__device__ void run([[maybe_unused]] sg::EarlyStart start, [[maybe_unused]] const Job& job,
                    [[maybe_unused]] const Work& work) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  const RingOf<Job> ring;
  if (threadIdx.x < ring.stages) {
    make_barrier(ring.filled(threadIdx.x), 1);
    make_barrier(ring.drained(threadIdx.x), 2 * team_threads / warp_threads);
    publish_barriers();
  }
  __syncthreads();
  meet_cluster();
  start.wait();
  if (threadIdx.x >= 2 * team_threads) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (threadIdx.x == 2 * team_threads) feed(ring, job);
    __syncwarp();
    meet_cluster();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    Worker<Job> worker{ring, job};
    work(worker);
    meet_cluster();  // The other block may still be signalling this one.
  }
#endif
}

template <class Kernel, class... Args>
void launch_pairs(sg::Queue& q, Kernel kernel, int pairs, const Args&... args) {
  q.launch(kernel, 2 * pairs, threads, reserve_shared(q, kernel, shared_bytes), args...);
}

/// How a product's tiles are dealt. See `Tiling`.
struct Deal {
  int pairs;
  int band_tiles = 1;
  Sweep sweep = Sweep::forwards;
};

/// Deals the tiles so that each block stays in one column, with at most `most_down` in each.
inline Deal by_columns(sg::Queue& q, const Halves& out,
                       int most_down = std::numeric_limits<int>::max()) {
  const auto across = static_cast<int>(out.shape()[1] / pair_columns);
  return {std::clamp(resident_pairs(q) / across, 1, most_down) * across};
}

/// Launches `kernel(start, out, in, its map, weight, its map, tiling, args...)`.
template <class Kernel, class... Args>
void launch(sg::Queue& q, Kernel kernel, const Deal& deal, const Halves& out, const Halves& in,
            const Halves& weight, const Args&... args) {
  const Tiling tiling{static_cast<int>(out.shape()[0] / tile_rows),
                      static_cast<int>(out.shape()[1] / pair_columns),
                      static_cast<int>(in.shape()[1] / tile_depth), deal.band_tiles, deal.sweep};
  launch_pairs(q, kernel, deal.pairs, out, in, Boxes{in}, weight, Boxes{weight}, tiling, args...);
}

}  // namespace train::hopper

// How the warps of a block, and the copy engine, wait for each other.
#pragma once

#include "layers/attention/tiles.cuh"

namespace train::attention::hopper {

/// Whether this pass of the compiler makes code for sm_90a. The others leave the kernels empty.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool is_target = true;
#else
inline constexpr bool is_target = false;
#endif

/// Four warps make a team, which PTX calls a warpgroup. They issue matrix products together.
inline constexpr int team_warps = 4;
inline constexpr int team_threads = team_warps * warp_threads;

/// Tells the compiler that all lanes hold one value, so that it takes no register of theirs.
__device__ inline int uniform(int value) { return __shfl_sync(whole_warp, value, 0); }

/// True for one lane. The whole warp must ask.
__device__ inline bool is_elected() {
  unsigned elected = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

__device__ inline void sync_team(int team) {
  asm volatile("bar.sync %0, %1;" ::"r"(team + 1), "n"(team_threads) : "memory");
}

/// Orders ordinary use of shared memory before its use by the tensor cores or the copy engine.
__device__ inline void fence_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// Lives in shared memory. A phase ends when all arrivals and all expected bytes have come.
class Barrier {
 public:
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                 : "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }
  /// One arrival for the whole warp.
  __device__ void arrive_as_warp() {
    __syncwarp();
    if (is_elected()) arrive();
  }
  __device__ void arrive_expecting(unsigned bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  /// Waits for the end of phase number `phase`, of which only the lowest bit counts. So the caller
  /// must never be two phases away. Phase -1 has ended from the start.
  __device__ void wait(unsigned phase) const {
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
        "@!p bra again; }" ::"r"(address()),
        "r"(phase % 2)
        : "memory");
  }

  __device__ unsigned address() const { return shared_address(&state_); }

 private:
  std::uint64_t state_;
};

/// The barriers of `Slots` buffers that are filled and emptied in turn. Uses count from 0.
template <unsigned Slots>
class Ring {
 public:
  __device__ void init(int filling_arrivals, int releases) {
    for (Barrier& barrier : filled_) barrier.init(filling_arrivals);
    for (Barrier& barrier : released_) barrier.init(releases);
  }

  /// Waits until the buffer is free, and returns what the writers arrive at.
  __device__ Barrier& claim(unsigned use) {
    released_[use % Slots].wait(use / Slots - 1);
    return filled(use);
  }
  __device__ Barrier& filled(unsigned use) { return filled_[use % Slots]; }
  __device__ void await(unsigned use) { filled(use).wait(use / Slots); }
  /// One release for the whole warp.
  __device__ void release(unsigned use) { released_[use % Slots].arrive_as_warp(); }

 private:
  Barrier filled_[Slots];
  Barrier released_[Slots];
};

}  // namespace train::attention::hopper

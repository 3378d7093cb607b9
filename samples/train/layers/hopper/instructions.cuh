// Hopper's barriers, copy engine and warpgroup products. Shared memory is named by 32-bit address.
#pragma once

#include <cuda.h>

#include <cstdint>

namespace train::hopper {

using SharedAddress = unsigned;

// Barriers that count arrivals and bytes.

__device__ inline void make_barrier(SharedAddress barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

__device__ inline void arrive_expecting(SharedAddress barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

/// At the barrier with this address in one of the cluster's blocks.
__device__ inline void arrive_in_block(SharedAddress barrier, unsigned block) {
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
      "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(barrier),
      "r"(block)
      : "memory");
}

/// Until the latest phase with the parity of `phase` is complete.
__device__ inline void await_phase(SharedAddress barrier, unsigned phase) {
  unsigned is_complete = 0;
  // NOLINTNEXTLINE(bugprone-infinite-loop): the check does not read the assembly.
  while (is_complete == 0) {
    asm volatile(
        "{ .reg .pred done; mbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2;"
        "selp.u32 %0, 1, 0, done; }"
        : "=r"(is_complete)
        : "r"(barrier), "r"(phase % 2)
        : "memory");
  }
}

__device__ inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__device__ inline void meet_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// The copy engine.

struct Corner {
  int row;
  int column;
};

__device__ inline void load_box(SharedAddress to, const CUtensorMap& from, Corner at,
                                SharedAddress barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3}], [%4];" ::"r"(to),
      "l"(&from), "r"(at.column), "r"(at.row), "r"(barrier)
      : "memory");
}

/// One read of global memory serves both blocks of the cluster, and both their barriers.
__device__ inline void load_box_for_both(SharedAddress to, const CUtensorMap& from, Corner at,
                                         SharedAddress barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&from), "r"(at.column), "r"(at.row), "r"(barrier), "h"(std::uint16_t{3})
      : "memory");
}

__device__ inline void prefetch_to_cache(const void* first, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first), "r"(bytes) : "memory");
}

/// Stores a warp's 16 by 16 bf16 matrix. Each lane names half of a row.
__device__ inline void store_matrices(SharedAddress half_row, const uint4& words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(half_row),
               "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
               : "memory");
}

__device__ inline uint4 load_shared(SharedAddress from) {
  uint4 words;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "r"(from)
               : "memory");
  return words;
}

__device__ inline void store_global(void* to, const uint4& words) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words.x), "r"(words.y),
               "r"(words.z), "r"(words.w));
}

// Products, by four warps together.

/// Describes boxes of 64 rows of 128 swizzled bytes that lie one after another.
__device__ inline std::uint64_t describe(SharedAddress first) {
  constexpr std::uint64_t to_next_box = 8192 / 16;
  constexpr std::uint64_t to_next_eight_rows = 1024 / 16;
  constexpr std::uint64_t swizzle_128 = 1;
  return (first & 0x3ffffU) / 16 | to_next_box << 16U | to_next_eight_rows << 32U |
         swizzle_128 << 62U;
}

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void end_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Pending>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

#define TRAIN_EIGHT_SUMS(i)                                                                 \
  "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3]), "+f"(sums[i][4]), \
      "+f"(sums[i][5]), "+f"(sums[i][6]), "+f"(sums[i][7])
#define TRAIN_ALL_SUMS                                                                    \
  TRAIN_EIGHT_SUMS(0), TRAIN_EIGHT_SUMS(1), TRAIN_EIGHT_SUMS(2), TRAIN_EIGHT_SUMS(3),     \
      TRAIN_EIGHT_SUMS(4), TRAIN_EIGHT_SUMS(5), TRAIN_EIGHT_SUMS(6), TRAIN_EIGHT_SUMS(7), \
      TRAIN_EIGHT_SUMS(8), TRAIN_EIGHT_SUMS(9), TRAIN_EIGHT_SUMS(10), TRAIN_EIGHT_SUMS(11)

/// Starts to add a product of 64 by 192, and 16 deep. An operand is `Across` if its boxes' rows go
/// across the depth, and not along it.
template <bool LeftAcross, bool RightAcross>
__device__ void add_product(float (&sums)[12][8], std::uint64_t left, std::uint64_t right) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n192k16.f32.bf16.bf16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, "
      "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "
      "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
      "}, %96, %97, 1, 1, 1, %98, %99;"
      : TRAIN_ALL_SUMS
      : "l"(left), "l"(right), "n"(int{LeftAcross}), "n"(int{RightAcross}));
}

/// Keeps the compiler from moving uses of `sums` across this point, since it takes a product to be
/// done when it starts.
__device__ inline void pin(float (&sums)[12][8]) { asm volatile("" : TRAIN_ALL_SUMS : : "memory"); }

#undef TRAIN_ALL_SUMS
#undef TRAIN_EIGHT_SUMS

}  // namespace train::hopper

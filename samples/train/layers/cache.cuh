// Hints to the L2 cache.
#pragma once

#include "layers/common.cuh"

namespace train {

/// For what is not read again before the cache has turned over.
__device__ inline Pack<4> load_passing(const float* from) {
  const float4 x = __ldcs(reinterpret_cast<const float4*>(from));
  return {{x.x, x.y, x.z, x.w}};
}

/// For what is read again a few kernels later, and should outlast their traffic.
__device__ inline std::uint64_t staying() {
  std::uint64_t policy = 0;
  asm("createpolicy.fractional.L2::evict_last.b64 %0;" : "=l"(policy));
  return policy;
}

__device__ inline Pack<4> load_staying(const float* from) {
  Pack<4> x;
  asm volatile("ld.global.L2::cache_hint.v4.f32 {%0, %1, %2, %3}, [%4], %5;"
               : "=f"(x[0]), "=f"(x[1]), "=f"(x[2]), "=f"(x[3])
               : "l"(from), "l"(staying()));
  return x;
}

__device__ inline void store_staying(const Pack<4>& x, float* to) {
  asm volatile("st.global.L2::cache_hint.v4.f32 [%0], {%1, %2, %3, %4}, %5;" ::"l"(to), "f"(x[0]),
               "f"(x[1]), "f"(x[2]), "f"(x[3]), "l"(staying()));
}

__device__ inline void bring_to_cache(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// Tells the L2 cache that nothing will read these 128 bytes again, so it need not write them to
/// memory. That spoils them, and so it counts as a write.
__device__ inline void discard_line(void* line) {
  asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
}

}  // namespace train

// Hints to the L2 cache.
#pragma once

#include "layers/common.cuh"

namespace train {

/// For what is not read again before the cache has turned over.
__device__ inline uint4 load_passing(const uint4* from) {
  uint4 x;
  asm volatile("ld.global.cs.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
               : "l"(from));
  return x;
}

__device__ inline Pack<4> load_passing(const float* from) {
  const uint4 x = load_passing(reinterpret_cast<const uint4*>(from));
  return {{__uint_as_float(x.x), __uint_as_float(x.y), __uint_as_float(x.z), __uint_as_float(x.w)}};
}

__device__ inline void store_passing(const uint4& x, uint4* to) {
  asm volatile("st.global.cs.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(x.x), "r"(x.y),
               "r"(x.z), "r"(x.w));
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

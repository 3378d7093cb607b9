// What the kernels that begin an iteration share with those that end it.
#pragma once

#include <algorithm>

#include "tensor/ports/exchange_kernels.hpp"

namespace stepgraph::detail {

/// What one block copies at a time.
inline constexpr unsigned block_chunks = 1024;

inline unsigned blocks_for(std::uint64_t chunks) {
  return static_cast<unsigned>(
      std::clamp<std::uint64_t>((chunks + block_chunks - 1) / block_chunks, 1, 128));
}

inline __device__ std::int64_t nanoseconds_now() {
  std::int64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

}  // namespace stepgraph::detail

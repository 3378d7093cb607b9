// Drawing from a Random inside a kernel.
#pragma once

#include <curand_philox4x32_x.h>

#include "stepgraph/random.hpp"

namespace stepgraph {

/// Draw number `index` of the sequence: 128 bits of Philox4x32-10.
__device__ inline uint4 random_bits(const Random& random, std::uint64_t index) {
  const StepState state = random.state != nullptr ? *random.state : StepState{};
  const std::uint64_t key = Random::scramble(state.seed) ^ random.sequence;
  const auto iteration = static_cast<std::uint64_t>(state.iteration);
  const auto low = [](std::uint64_t x) { return static_cast<unsigned>(x); };
  return curand_Philox4x32_10(
      make_uint4(low(index), low(index >> 32U), low(iteration), low(iteration >> 32U)),
      make_uint2(low(key), low(key >> 32U)));
}

/// The same draw as four uniform numbers in [0, 1).
__device__ inline float4 random_uniform(const Random& random, std::uint64_t index) {
  const uint4 bits = random_bits(random, index);
  const auto unit = [](unsigned x) { return static_cast<float>(x >> 8U) * 0x1p-24F; };
  return make_float4(unit(bits.x), unit(bits.y), unit(bits.z), unit(bits.w));
}

/// The same draw as four standard normal numbers.
__device__ inline float4 random_normal(const Random& random, std::uint64_t index) {
  const float4 u = random_uniform(random, index);
  const float first = sqrtf(-2.F * logf(1.F - u.x));
  const float second = sqrtf(-2.F * logf(1.F - u.z));
  return make_float4(first * cospif(2.F * u.y), first * sinpif(2.F * u.y),
                     second * cospif(2.F * u.w), second * sinpif(2.F * u.w));
}

}  // namespace stepgraph

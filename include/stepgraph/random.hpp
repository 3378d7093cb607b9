// Random numbers that advance when a graph replays. Kernels draw them through random.cuh.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace stepgraph {

/// All the state of a Step that a checkpoint needs. A copy lives in device memory.
struct StepState {
  std::int64_t iteration = 0;  ///< The number of iterations that ran before this one.
  /// What `Frame::random()` derives its numbers from. It begins as `StepOptions::seed`.
  std::uint64_t seed = 0;
};

/// A sequence of random numbers, passed to kernels by value. Drawing does not change it: number
/// `i` is a pure function of the seed, the iteration, the sequence and `i`.
struct Random {
  /// Marks it as an argument that leads to no memory which the body writes, so passing one makes no
  /// barrier.
  using PlainArgument = void;

  /// In device memory. Null for a sequence that is the same at every iteration.
  const StepState* state = nullptr;
  /// Tells this sequence from the others of the same seed and iteration. `split` derives new ones.
  std::uint64_t sequence = 0;

  /// A sequence outside any step, as for initial weights.
  static constexpr Random from_seed(std::uint64_t seed) { return Random{}.split(seed); }

  /// An independent sequence for each `index`, such as a layer's number.
  constexpr __host__ __device__ Random split(std::uint64_t index) const {
    return {state, scramble(scramble(sequence + 1) + index)};
  }

  /// SplitMix64's finaliser: a bijection under which near values land far apart.
  static constexpr __host__ __device__ std::uint64_t scramble(std::uint64_t x) {
    x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27U)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31U);
  }
};

}  // namespace stepgraph

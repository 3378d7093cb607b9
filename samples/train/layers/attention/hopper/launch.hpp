// What the host prepares for Hopper's kernels.
#pragma once

#include <cuda.h>

#include "layers/shared_memory.hpp"

namespace train::attention::hopper {

inline constexpr int head_size = 64;
/// The keys that a block of the backward pass owns at a time, in tiles.
inline constexpr int span_tiles = 4;

/// A launch argument that becomes the copy engine's description of a matrix, in tiles of 64 by 64.
/// It declares nothing, so the tensor must come before it as a pointer. It takes the address only
/// inside the launch, where that adds nothing to what the pointer has declared.
struct TilesOf {
  using PlainArgument = void;

  operator CUtensorMap() const;

  const Halves& tensor;
};

/// Heads are taken in batches whose inputs stay in the L2 cache. Within a batch the longest pieces
/// of work start first, so that the kernel ends on short ones.
struct Heads {
  using PlainArgument = void;

  Heads(const Config& config, std::int64_t tokens);

  int per_sequence;
  int count;
  int tiles;  ///< In each.
  int per_batch;
};

int multiprocessors(const sg::Queue& q);

}  // namespace train::attention::hopper

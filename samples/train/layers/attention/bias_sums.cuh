// The qkv bias's share of a backward kernel. See Note [Partial sums].
#pragma once

#include "layers/attention/paths.hpp"
#include "layers/common.cuh"

namespace train::attention {

/// Each run of tokens that a kernel sums has a group of its own. Spare groups are set to zero.
struct BiasGroups {
  using PlainArgument = void;

  BiasGroups(const Backward& tensors, int tokens_per_group)
      : runs{static_cast<int>(tensors.qkv.shape()[0] / tokens_per_group)},
        groups{tensors.bias_partials ? static_cast<int>(tensors.bias_partials.shape()[1]) : 0} {}

  template <int N>
  __device__ void store(float* partials, int run, unsigned column, Pack<N> sums) const {
    partials += column / partial_columns * groups * partial_columns + column % partial_columns;
#pragma unroll 1
    for (int group = run; group < groups; group += runs) {
      sums.store(partials + group * partial_columns);
      sums = {};
    }
  }

  int runs;
  int groups;
};

}  // namespace train::attention

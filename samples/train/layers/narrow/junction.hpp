// A junction as one kernel each way, for a model so narrow that a kernel's start costs more than
// its work. A block takes 16 tokens through both products and the norm between them.
#pragma once

#include "layers/junction.hpp"

namespace train::narrow {

inline constexpr int width = 128;
inline constexpr int block_tokens = 16;

/// Every block reads all the weights, which pays only for few tokens. And each block must have a
/// group of partial sums to itself.
inline bool takes(const Junction& junction, std::int64_t tokens) {
  const Halves& opening = junction.opening.weight;
  const bool fits = junction.opening.bias || (opening && opening.shape()[0] == width);
  return junction.gain.size() == width && fits && !junction.sum_branch && tokens % 64 == 0 &&
         tokens <= most_groups * block_tokens;
}

Crossing cross(sg::Queue& q, const Junction& junction, const Halves& in, const Floats& residual);

struct Gradients {
  Floats residual;
  Halves branch;  ///< Empty, like `in`, if the junction closes no branch.
  Halves in;
};
/// All but the weights' gradients. `residual_grad` may be empty, for zeros.
Gradients cross_backward(sg::Queue& q, const Junction& junction, const Halves& grad,
                         const Halves& before_gelu, const Normed& saved,
                         const Floats& residual_grad, const JunctionGrads& to);

/// A block's four weights, and the classifier's.
inline constexpr int most_postponed = 5;
void weight_grads(sg::Queue& q, const std::vector<WeightGrad>& wanted, Store store);

}  // namespace train::narrow

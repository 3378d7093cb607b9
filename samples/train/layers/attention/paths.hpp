// The kernels behind `attend` and `attend_backward`. All of them use one dropout mask and one form
// of `Attended`, so any backward pass can follow any forward pass.
//
// With P the probabilities and dP their gradient, that of the scores is P * (dP - delta), where a
// query's delta is the dot product of its output and that output's gradient.
#pragma once

#include "layers/layers.hpp"

namespace train::attention {

/// The tensors of a backward pass.
struct Backward {
  Halves qkv_grad;
  Floats bias_partials;  ///< May be empty.
  Halves out_grad;
  Halves qkv;
  Attended saved;
};

/// For every card and shape. It leaves the bias to its caller.
namespace portable {
void forward(sg::Queue& q, const Config& config, const Attended& result, const Halves& qkv,
             const Dropout& dropout);
void backward(sg::Queue& q, const Config& config, const Backward& tensors, const Dropout& dropout);
}  // namespace portable

/// For a context of 64 and heads of 32, on every card.
namespace one_tile {
/// The bias needs a group of partial sums for every so many tokens.
inline constexpr int tokens_per_group = 16;
bool takes(const Config& config);
void forward(sg::Queue& q, const Config& config, const Attended& result, const Halves& qkv,
             const Dropout& dropout);
void backward(sg::Queue& q, const Config& config, const Backward& tensors, const Dropout& dropout);
}  // namespace one_tile

/// For a context in 256s and heads of 64, where the queue's card runs code for sm_90a.
namespace hopper {
inline constexpr int tokens_per_group = 64;
bool takes(const sg::Queue& q, const Config& config);
void forward(sg::Queue& q, const Config& config, const Attended& result, const Halves& qkv,
             const Dropout& dropout);
void backward(sg::Queue& q, const Config& config, const Backward& tensors, const Dropout& dropout);
}  // namespace hopper

}  // namespace train::attention

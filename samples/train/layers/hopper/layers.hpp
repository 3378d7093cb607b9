// The layers that run on the trainer's own product for Hopper, for the shapes that `takes` accepts.
#pragma once

#include "layers/hopper/tiling.hpp"

namespace train::hopper {

// gelu.cu
/// Saves GELU's slopes, in an order that only `gelu_backward` here reads.
Activated widen(sg::Queue& q, const Halves& in, const Halves& weight, const Halves& bias);
Halves gelu_backward(sg::Queue& q, const Halves& grad, const Halves& weight, const Halves& slopes,
                     const Floats& bias_partials);

// classifier.cu
/// The logits, the losses and their gradients at once. Stores the weight's gradient, and returns
/// that of `in`, which it overwrites.
Halves classify(sg::Queue& q, Linear& linear, const Halves& in, const Halves& weight,
                const Targets& targets, const Floats& weight_grad, Store store);

// linear.cu
Halves forward(sg::Queue& q, const Halves& in, const Halves& weight, const Halves& bias,
               Sweep sweep);
Halves input_grad(sg::Queue& q, const Halves& grad, const Halves& weight, Sweep sweep);

// weight_grads.cu
/// Whether the gradients of two weights are faster in one launch than through cuBLASLt.
bool pairs_well(sg::Queue& q, const Halves& first, const Halves& second, std::int64_t tokens);
void weight_grads(sg::Queue& q, const WeightGrad& first, const WeightGrad& second, Store store);

}  // namespace train::hopper

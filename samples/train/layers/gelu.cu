// The GELU between a block's two widest products. Without Hopper's kernels, the forward pass is an
// epilogue of cuBLASLt's, and the backward pass a kernel of its own.
#include "layers/column_sums.cuh"
#include "layers/gelu.cuh"
#include "layers/hopper/layers.hpp"

namespace train {
namespace {

__global__ void gelu_backward_kernel(sg::EarlyStart start, float* partials, unsigned rows,
                                     unsigned width, Bf16* __restrict__ grad, const Bf16* in) {
  start.wait();
  sum_columns(partials, rows, width, [=](std::size_t at) {
    const Eight x = Eight::load(in + at);
    Eight dy = Eight::load(grad + at);
    for (int i = 0; i < 8; ++i) dy[i] *= Gelu{x[i]}.slope;
    dy.store(grad + at);
    return dy;
  });
}

}  // namespace

Activated widen(sg::Queue& q, Linear& linear, const Halves& in, const Halves& weight,
                const Halves& bias) {
  return hopper::takes(q, in.shape()[0], weight.shape()[0], in.shape()[1])
             ? hopper::widen(q, in, weight, bias)
             : linear.forward_with_gelu(q, in, weight, bias);
}

Halves gelu_backward(sg::Queue& q, Linear& linear, const Halves& grad, const Halves& weight,
                     const Halves& saved, const Floats& bias_partials) {
  if (hopper::takes(q, saved.shape()[0], saved.shape()[1], grad.shape()[1])) {
    return hopper::gelu_backward(q, grad, weight, saved, bias_partials);
  }
  Halves result = linear.input_grad(q, grad, weight);
  launch_column_sums(q, gelu_backward_kernel, bias_partials, result, saved);
  return result;
}

}  // namespace train

// The gradient of GPT-2's GELU, x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))). The forward
// pass is an epilogue of the matrix product before it.
#include "layers/column_sums.cuh"

namespace train {
namespace {

constexpr float linear_term = 0.7978845608F;
constexpr float cubic_term = 0.044715F * linear_term;

/// The hardware's tanh errs by 2^-11, which is less than bf16 rounds by.
__device__ float gate(float x) {
  float result = 0;
  asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(x * (linear_term + cubic_term * x * x)));
  return result;
}

__global__ void gelu_backward_kernel(sg::EarlyStart start, float* partials, unsigned rows,
                                     Bf16* __restrict__ grad, const Bf16* in) {
  start.wait();
  sum_columns(partials, rows, [=](std::size_t at) {
    const Eight x = Eight::load(in + at);
    Eight dy = Eight::load(grad + at);
    for (int i = 0; i < 8; ++i) {
      const float t = gate(x[i]);
      dy[i] *= 0.5F * (1 + t + x[i] * (1 - t * t) * (linear_term + 3 * cubic_term * x[i] * x[i]));
    }
    dy.store(grad + at);
    return dy;
  });
}

}  // namespace

void gelu_backward(sg::Queue& q, const Halves& grad, const Halves& in,
                   const Floats& bias_partials) {
  launch_column_sums(q, gelu_backward_kernel, bias_partials, grad.shape()[0], grad, in);
}

}  // namespace train

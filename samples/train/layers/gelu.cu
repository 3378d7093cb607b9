// GPT-2's GELU: x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))).
#include "layers/column_sums.cuh"

namespace train {
namespace {

constexpr int threads = 256;
constexpr float linear_term = 0.7978845608F;
constexpr float cubic_term = 0.044715F * linear_term;

/// The hardware's tanh errs by 2^-11, which is less than bf16 rounds by.
__device__ float gate(float x) {
  float result = 0;
  asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(x * (linear_term + cubic_term * x * x)));
  return result;
}

__global__ void gelu_kernel(Bf16* out, const Bf16* in) {
  const std::size_t at = (std::size_t{blockIdx.x} * threads + threadIdx.x) * 8;
  Eight x = Eight::load(in + at);
  for (int i = 0; i < 8; ++i) x[i] *= 0.5F * (1 + gate(x[i]));
  x.store(out + at);
}

__global__ void gelu_backward_kernel(float* partials, unsigned rows, Bf16* __restrict__ grad,
                                     const Bf16* __restrict__ in) {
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

Halves gelu(sg::Queue& q, const Halves& in) {
  auto out = q.empty<Bf16>(in.shape(), "gelu");
  q.launch(gelu_kernel, blocks_for(in.size(), threads * 8), threads, out, in);
  return out;
}

void gelu_backward(sg::Queue& q, const Halves& grad, const Halves& in,
                   const Floats& bias_partials) {
  launch_column_sums(q, gelu_backward_kernel, bias_partials, grad.shape()[0], grad, in);
}

}  // namespace train

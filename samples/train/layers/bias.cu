// The gradients of biases and gains. See Note [Partial sums].
#include <algorithm>

#include "layers/column_sums.cuh"

namespace train {
namespace {

constexpr int warps = 16;

__global__ void bias_backward_kernel(sg::EarlyStart start, float* partials, unsigned rows,
                                     unsigned width, const Bf16* grad) {
  start.wait();
  sum_columns(partials, rows, width, [=](std::size_t at) { return Eight::load(grad + at); });
}

__global__ void sum_partials_kernel(sg::EarlyStart start, float* grads, const float* partials,
                                    unsigned groups, Store store) {
  start.wait();
  const float* chunk = partials + std::size_t{blockIdx.x} * groups * partial_columns;
  Pack<4> sum;
#pragma unroll 4
  for (unsigned group = threadIdx.y; group < groups; group += warps) {
    sum += Pack<4>::load(chunk + group * partial_columns + threadIdx.x * 4);
  }
  sum = sum_rows<warps>(sum);
  if (threadIdx.y != 0) return;
  float* to = grads + blockIdx.x * partial_columns + threadIdx.x * 4;
  if (store == Store::add) sum += Pack<4>::load(to);
  sum.store(to);
}

}  // namespace

// The number of groups does not depend on the GPU, so neither does the order of the sums.
Floats make_partials(sg::Queue& q, std::int64_t columns, std::int64_t tokens) {
  const std::int64_t groups = std::clamp<std::int64_t>(tokens / 16, 1, most_groups);
  return q.empty<float>({columns / partial_columns, groups, partial_columns}, "partial sums");
}

void bias_backward(sg::Queue& q, const Halves& grad, const Floats& partials) {
  launch_column_sums(q, bias_backward_kernel, partials, grad);
}

void sum_partials(sg::Queue& q, const Floats& partials, const Floats& grads, Store store) {
  q.launch(sum_partials_kernel, static_cast<unsigned>(partials.shape()[0]),
           dim3{warp_threads, warps}, grads, partials, partials.shape()[1], store);
}

}  // namespace train

#include "layers/wide_norm.hpp"

#include "layers/norm.cuh"

namespace train::wide {
namespace {

constexpr int most_threads = 1024;
/// Runs of four columns that a thread holds.
constexpr int runs = Config::largest_width / most_threads / 4;

unsigned threads_for(std::int64_t width) {
  return blocks_for(width, runs * partial_columns) * warp_threads;
}

__device__ int run_column(int run) { return (run * blockDim.x + threadIdx.x) * 4; }

/// Calls `visit(run, column)` for this thread's runs that lie within `width`.
template <class Visit>
__device__ void each_run(int width, const Visit& visit) {
#pragma unroll
  for (int run = 0; run < runs; ++run) {
    if (run_column(run) < width) visit(run, run_column(run));
  }
}

/// Of two values at once. Every thread gets the results.
__device__ float2 token_means(float first, float second, int width) {
  __shared__ float2 of_warp[warp_threads];
  const float2 own{lane_sum(first), lane_sum(second)};
  const unsigned lane = threadIdx.x % warp_threads;
  __syncthreads();  // An earlier call may still be reading.
  if (lane == 0) of_warp[threadIdx.x / warp_threads] = own;
  __syncthreads();
  const float2 part = lane < blockDim.x / warp_threads ? of_warp[lane] : float2{};
  return {lane_sum(part.x) / static_cast<float>(width),
          lane_sum(part.y) / static_cast<float>(width)};
}

__global__ void __launch_bounds__(most_threads)
    wide_norm_kernel(sg::EarlyStart start, float* __restrict__ new_residual, Bf16* __restrict__ out,
                     float* stats, const float* residual, const Bf16* branch, const float* gain,
                     const float* bias, int width, Dropout dropout) {
  start.wait();
  const std::size_t first = std::size_t{blockIdx.x} * width;
  const DropoutMask mask{dropout};
  Four x[runs];
  float sum = 0;
  each_run(width, [&](int run, int column) {
    x[run] = Four::load(residual + first + column);
    if (branch != nullptr) {
      Four added = Four::load(branch + first + column);
      mask.apply(added, first + column);
      x[run] += added;
      x[run].store(new_residual + first + column);
    }
    for (int i = 0; i < 4; ++i) sum += x[run][i];
  });
  const float mean = token_means(sum, 0, width).x;
  float squares = 0;
  each_run(width, [&](int run, int) {
    for (int i = 0; i < 4; ++i) squares += (x[run][i] - mean) * (x[run][i] - mean);
  });
  const Pack<2> moments{{mean, rsqrtf(token_means(squares, 0, width).x + norm_epsilon)}};
  if (threadIdx.x == 0) moments.store(stats + 2 * std::size_t{blockIdx.x});
  each_run(width, [&](int run, int column) {
    standardise(x[run], moments);
    const Four g = Four::load(gain + column);
    Four y = Four::load(bias + column);
    for (int i = 0; i < 4; ++i) y[i] += x[run][i] * g[i];
    y.store(out + first + column);
  });
}

/// A block is a group of partial sums. See Note [Partial sums].
__global__ void __launch_bounds__(most_threads)
    wide_norm_backward_kernel(sg::EarlyStart start, float* __restrict__ residual_grad,
                              Bf16* __restrict__ branch_grad, float* gain_partials,
                              float* bias_partials, float* branch_partials, const Bf16* grad,
                              const float* residual, const float* stats, const float* gain,
                              unsigned rows, int width, Store store, Dropout dropout) {
  start.wait();
  const DropoutMask mask{dropout};
  NormSums<runs> sums;
  for (std::size_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const std::size_t first = row * width;
    const Pack<2> moments = Pack<2>::load(stats + 2 * row);
    Four x[runs];
    Four dy[runs];
    float along_ones = 0;
    float along_x = 0;
    each_run(width, [&](int run, int column) {
      x[run] = Four::load(residual + first + column);
      dy[run] = Four::load(grad + first + column);
      standardise(x[run], moments);
      const Four g = Four::load(gain + column);
      sums.bias[run] += dy[run];
      for (int i = 0; i < 4; ++i) {
        sums.gain[run][i] += dy[run][i] * x[run][i];
        dy[run][i] *= g[i];
        along_ones += dy[run][i];
        along_x += dy[run][i] * x[run][i];
      }
    });
    const float2 along = token_means(along_ones, along_x, width);
    each_run(width, [&](int run, int column) {
      Four dx = store == Store::add ? Four::load(residual_grad + first + column) : Four{};
      for (int i = 0; i < 4; ++i)
        dx[i] += moments[1] * (dy[run][i] - along.x - x[run][i] * along.y);
      dx.store(residual_grad + first + column);
      if (branch_grad == nullptr) return;
      mask.apply(dx, first + column);
      dx.store(branch_grad + first + column);
      sums.branch[run] += dx;
    });
  }
  const int padded = (width + partial_columns - 1) / partial_columns * partial_columns;
  each_run(padded, [&](int run, int column) {
    const int at = (column / partial_columns * gridDim.x + blockIdx.x) * partial_columns +
                   column % partial_columns;
    sums.gain[run].store(gain_partials + at);
    sums.bias[run].store(bias_partials + at);
    if (branch_grad != nullptr) sums.branch[run].store(branch_partials + at);
  });
}

}  // namespace

void add_and_norm(sg::Queue& q, const Floats& sum, const Normed& result, const Floats& residual,
                  const Halves& branch, const Dropout& dropout, const Floats& gain,
                  const Floats& bias) {
  q.launch(wide_norm_kernel, static_cast<unsigned>(residual.shape()[0]), threads_for(gain.size()),
           sum, result.out, result.stats, residual, branch, gain, bias, gain.size(), dropout);
}

void add_and_norm_backward(sg::Queue& q, const Halves& branch_grad, const Halves& grad,
                           const Normed& saved, const Dropout& dropout, const Floats& gain,
                           const Floats& residual_grad, Store store, const NormPartials& partials) {
  q.launch(wide_norm_backward_kernel, static_cast<unsigned>(partials.gain.shape()[1]),
           threads_for(gain.size()), residual_grad, branch_grad, partials.gain, partials.bias,
           partials.branch_bias, grad, saved.residual, saved.stats, gain, grad.shape()[0],
           gain.size(), store, dropout);
}

}  // namespace train::wide

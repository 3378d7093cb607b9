// The residual addition and the layer norm after it, as one kernel. A warp holds a whole token in
// registers, as `Chunks` runs of 128 columns.
#include <stdexcept>

#include "layers/common.cuh"

namespace train {
namespace {

using Four = Pack<4>;
constexpr int warps = 8;
constexpr float epsilon = 1e-5F;
const dim3 block_shape{warp_threads, warps};

__device__ int column_of(int chunk) { return chunk * partial_columns + threadIdx.x * 4; }

template <int Chunks>
__global__ void __launch_bounds__(warp_threads* warps)
    norm_kernel(sg::EarlyStart start, float* __restrict__ new_residual, Bf16* __restrict__ out,
                float* stats, const float* residual, const Bf16* branch, const float* gain,
                const float* bias, Dropout dropout) {
  start.wait();
  constexpr int width = Chunks * partial_columns;
  const std::size_t row = last_first(blockIdx.x, gridDim.x) * warps + threadIdx.y;
  Four x[Chunks];
  for (int c = 0; c < Chunks; ++c) x[c] = Four::load(residual + row * width + column_of(c));
  if (branch != nullptr) {
    const DropoutMask mask{dropout};
    Four added[Chunks];
    for (int c = 0; c < Chunks; ++c) added[c] = Four::load(branch + row * width + column_of(c));
    for (int c = 0; c < Chunks; ++c) {
      mask.apply(added[c], row * width + column_of(c));
      x[c] += added[c];
      x[c].store(new_residual + row * width + column_of(c));
    }
  }

  float sum = 0;
  for (int c = 0; c < Chunks; ++c) sum += x[c][0] + x[c][1] + x[c][2] + x[c][3];
  const float mean = lane_sum(sum) / width;
  float squares = 0;
  for (int c = 0; c < Chunks; ++c) {
    for (int i = 0; i < 4; ++i) squares += (x[c][i] - mean) * (x[c][i] - mean);
  }
  const float scale = rsqrtf(lane_sum(squares) / width + epsilon);
  if (threadIdx.x == 0) Pack<2>{{mean, scale}}.store(stats + 2 * row);

  for (int c = 0; c < Chunks; ++c) {
    const Four g = Four::load(gain + column_of(c));
    Four y = Four::load(bias + column_of(c));
    for (int i = 0; i < 4; ++i) y[i] += (x[c][i] - mean) * scale * g[i];
    y.store(out + row * width + column_of(c));
  }
}

template <int Chunks>
__global__ void __launch_bounds__(warp_threads* warps)
    norm_backward_kernel(sg::EarlyStart start, float* __restrict__ residual_grad,
                         Bf16* __restrict__ branch_grad, float* gain_partials, float* bias_partials,
                         float* branch_partials, const Bf16* grad, const float* residual,
                         const float* stats, const float* gain, unsigned rows, Store store,
                         Dropout dropout) {
  start.wait();
  constexpr int width = Chunks * partial_columns;
  const DropoutMask mask{dropout};
  Four gain_sum[Chunks];
  Four bias_sum[Chunks];
  Four branch_sum[Chunks];
  for (std::size_t turn = blockIdx.x * warps + threadIdx.y; turn < rows;
       turn += gridDim.x * warps) {
    const std::size_t row = last_first(turn, rows);
    const Pack<2> moments = Pack<2>::load(stats + 2 * row);
    const float mean = moments[0];
    const float scale = moments[1];
    Four x[Chunks];
    Four dy[Chunks];
    Four dx[Chunks];
    for (int c = 0; c < Chunks; ++c) {
      x[c] = Four::load(residual + row * width + column_of(c));
      dy[c] = Four::load(grad + row * width + column_of(c));
      if (store == Store::add) dx[c] = Four::load(residual_grad + row * width + column_of(c));
    }
    float along_ones = 0;
    float along_x = 0;
    for (int c = 0; c < Chunks; ++c) {
      const Four g = Four::load(gain + column_of(c));
      bias_sum[c] += dy[c];
      for (int i = 0; i < 4; ++i) {
        x[c][i] = (x[c][i] - mean) * scale;
        gain_sum[c][i] += dy[c][i] * x[c][i];
        dy[c][i] *= g[i];
        along_ones += dy[c][i];
        along_x += dy[c][i] * x[c][i];
      }
    }
    along_ones = lane_sum(along_ones) / width;
    along_x = lane_sum(along_x) / width;
    for (int c = 0; c < Chunks; ++c) {
      const std::size_t at = row * width + column_of(c);
      for (int i = 0; i < 4; ++i) dx[c][i] += scale * (dy[c][i] - along_ones - x[c][i] * along_x);
      dx[c].store(residual_grad + at);
      if (branch_grad == nullptr) continue;
      mask.apply(dx[c], at);
      dx[c].store(branch_grad + at);
      branch_sum[c] += dx[c];
    }
  }
#pragma unroll
  for (int c = 0; c < Chunks; ++c) {
    store_partial<warps>(gain_sum[c], gain_partials, c);
    store_partial<warps>(bias_sum[c], bias_partials, c);
    if (branch_grad != nullptr) store_partial<warps>(branch_sum[c], branch_partials, c);
  }
}

template <class Kernel>
Kernel for_width(std::int64_t width, Kernel of_128, Kernel of_384, Kernel of_768) {
  if (width == 128) return of_128;
  if (width == 384) return of_384;
  if (width == 768) return of_768;
  throw std::invalid_argument{"the layer norm takes a width of 128, 384 or 768"};
}

}  // namespace

Normed add_and_norm(sg::Queue& q, const Floats& residual, const Halves& branch,
                    const Dropout& dropout, const Floats& gain, const Floats& bias) {
  const std::int64_t rows = residual.shape()[0];
  const Floats sum = branch ? q.empty<float>(residual.shape(), "residual") : Floats{};
  Normed result{branch ? sum : residual, q.empty<Bf16>(residual.shape(), "normed"),
                q.empty<float>({rows, 2}, "norm stats")};
  q.launch(for_width(gain.size(), norm_kernel<1>, norm_kernel<3>, norm_kernel<6>),
           blocks_for(rows, warps), block_shape, sum, result.out, result.stats, residual, branch,
           gain, bias, dropout);
  return result;
}

Halves add_and_norm_backward(sg::Queue& q, const Halves& grad, const Normed& saved,
                             const Dropout& dropout, const Floats& gain,
                             const Floats& residual_grad, Store store,
                             const NormPartials& partials) {
  Halves branch_grad;
  if (partials.branch_bias) branch_grad = q.empty<Bf16>(grad.shape(), "branch gradient");
  q.launch(for_width(gain.size(), norm_backward_kernel<1>, norm_backward_kernel<3>,
                     norm_backward_kernel<6>),
           static_cast<unsigned>(partials.gain.shape()[1]), block_shape, residual_grad, branch_grad,
           partials.gain, partials.bias, partials.branch_bias, grad, saved.residual, saved.stats,
           gain, grad.shape()[0], store, dropout);
  return branch_grad;
}

}  // namespace train

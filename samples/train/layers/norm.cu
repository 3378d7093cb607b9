// The residual addition and the layer norm after it, as one kernel. Memory sets its speed, so it
// tells the L2 cache what to keep and what to drop.
#include "layers/cache.cuh"
#include "layers/norm.cuh"
#include "layers/wide_norm.hpp"

namespace train {
namespace {

constexpr int warps = 8;
const dim3 block_shape{warp_threads, warps};

__device__ std::size_t row_in(Sweep sweep, unsigned turn, unsigned rows) {
  return sweep == Sweep::forwards ? turn : last_first(turn, rows);
}

/// Once the whole warp has used what it read of the row.
__device__ void discard_row(Bf16* row, int width) {
  if (threadIdx.x < width / 64) discard_line(row + threadIdx.x * 64);
}

template <int Chunks>
__global__ void __launch_bounds__(warp_threads* warps)
    norm_kernel(sg::EarlyStart start, float* __restrict__ new_residual, Bf16* __restrict__ out,
                float* stats, const float* residual, Bf16* branch, const float* gain,
                const float* bias, Dropout dropout, Sweep sweep) {
  start.wait();
  constexpr int width = Chunks * partial_columns;
  const std::size_t row = row_in(sweep, blockIdx.x * warps + threadIdx.y, gridDim.x * warps);
  Four x[Chunks];
  for (int c = 0; c < Chunks; ++c) x[c] = load_passing(residual + row * width + column_of(c));
  if (branch != nullptr) {
    const DropoutMask mask{dropout};
    Four added[Chunks];
    for (int c = 0; c < Chunks; ++c) added[c] = Four::load(branch + row * width + column_of(c));
    for (int c = 0; c < Chunks; ++c) {
      mask.apply(added[c], row * width + column_of(c));
      x[c] += added[c];
      store_staying(x[c], new_residual + row * width + column_of(c));
    }
  }

  const Pack<2> moments = standardise(x);
  if (branch != nullptr) discard_row(branch + row * width, width);
  if (threadIdx.x == 0) moments.store(stats + 2 * row);
  for (int c = 0; c < Chunks; ++c) {
    const Four g = Four::load(gain + column_of(c));
    Four y = Four::load(bias + column_of(c));
    for (int i = 0; i < 4; ++i) y[i] += x[c][i] * g[i];
    y.store(out + row * width + column_of(c));
  }
}

/// The norm's output has half the bytes of its input. It gives back the standardised input to
/// bf16's precision if every gain outweighs its bias, and is not nearly zero.
template <int Chunks>
__device__ bool is_invertible(const float* gain, const float* bias) {
  bool is_sound = true;
  for (int c = 0; c < Chunks; ++c) {
    const Four g = Four::load(gain + column_of(c));
    const Four b = Four::load(bias + column_of(c));
    for (int i = 0; i < 4; ++i) is_sound &= fabsf(g[i]) > fabsf(b[i]) + 1e-6F;
  }
  return __all_sync(whole_warp, is_sound) != 0;
}

template <int Chunks>
__global__ void __launch_bounds__(warp_threads* warps)
    norm_backward_kernel(sg::EarlyStart start, float* __restrict__ residual_grad,
                         Bf16* __restrict__ branch_grad, float* gain_partials, float* bias_partials,
                         float* branch_partials, Bf16* grad, const float* residual, const Bf16* out,
                         const float* stats, const float* gain, const float* bias, unsigned rows,
                         Store store, Dropout dropout, Sweep sweep) {
  start.wait();
  constexpr int width = Chunks * partial_columns;
  const DropoutMask mask{dropout};
  const bool reads_out = out != nullptr && is_invertible<Chunks>(gain, bias);
  const auto gain_of = [&](int c) { return Four::load(gain + column_of(c)); };
  NormSums<Chunks> sums;
  for (unsigned turn = blockIdx.x * warps + threadIdx.y; turn < rows; turn += gridDim.x * warps) {
    const std::size_t row = row_in(sweep, turn, rows);
    const auto at = [&](int c) { return row * width + column_of(c); };
    const Pack<2> moments = Pack<2>::load(stats + 2 * row);
    Raw<unsigned, 2> fetched[Chunks];
    Four dx[Chunks];
    for (int c = 0; c < Chunks; ++c) {
      fetched[c] = Four::fetch(grad + at(c));
      if (store == Store::add) dx[c] = load_staying(residual_grad + at(c));
    }
    Four x[Chunks];
    if (reads_out) {
      for (int c = 0; c < Chunks; ++c) x[c] = Four::load(out + at(c));
      for (int c = 0; c < Chunks; ++c) {
        const Four g = gain_of(c);
        const Four b = Four::load(bias + column_of(c));
        for (int i = 0; i < 4; ++i) x[c][i] = __fdividef(x[c][i] - b[i], g[i]);
      }
    } else {
      for (int c = 0; c < Chunks; ++c) x[c] = load_passing(residual + at(c));
      for (int c = 0; c < Chunks; ++c) standardise(x[c], moments);
    }
    Four dy[Chunks];
    for (int c = 0; c < Chunks; ++c) dy[c] = Four::widen(fetched[c]);
    add_norm_grad(dx, sums, x, dy, moments[1], gain_of);
    discard_row(grad + row * width, width);
    for (int c = 0; c < Chunks; ++c) {
      store_staying(dx[c], residual_grad + at(c));
      if (branch_grad == nullptr) continue;
      mask.apply(dx[c], at(c));
      dx[c].store(branch_grad + at(c));
      sums.branch[c] += dx[c];
    }
  }
#pragma unroll
  for (int c = 0; c < Chunks; ++c) {
    store_partial<warps>(sums.gain[c], gain_partials, c);
    store_partial<warps>(sums.bias[c], bias_partials, c);
    if (branch_grad != nullptr) store_partial<warps>(sums.branch[c], branch_partials, c);
  }
}

/// Whether a warp takes a token, as the kernels here do.
bool suits_warps(const Floats& residual) {
  const std::int64_t width = residual.shape()[1];
  return (width == 128 || width == 384 || width == 768) && residual.shape()[0] % warps == 0;
}

template <class Kernel>
Kernel for_width(std::int64_t width, Kernel of_128, Kernel of_384, Kernel of_768) {
  if (width == 128) return of_128;
  return width == 384 ? of_384 : of_768;
}

}  // namespace

Normed add_and_norm(sg::Queue& q, const Floats& residual, const Halves& branch,
                    const Dropout& dropout, const Floats& gain, const Floats& bias, Sweep sweep) {
  const std::int64_t rows = residual.shape()[0];
  const Floats sum = branch ? q.empty<float>(residual.shape(), "residual") : Floats{};
  Normed result{branch ? sum : residual, q.empty<Bf16>(residual.shape(), "normed"),
                q.empty<float>({rows, 2}, "norm stats")};
  if (!suits_warps(residual)) {
    wide::add_and_norm(q, sum, result, residual, branch, dropout, gain, bias);
    return result;
  }
  q.launch(for_width(gain.size(), norm_kernel<1>, norm_kernel<3>, norm_kernel<6>),
           blocks_for(rows, warps), block_shape, sum, result.out, result.stats, residual, branch,
           gain, bias, dropout, sweep);
  return result;
}

Halves add_and_norm_backward(sg::Queue& q, const Halves& grad, const Normed& saved,
                             const Dropout& dropout, const Floats& gain, const Floats& bias,
                             const Floats& residual_grad, Store store, const NormPartials& partials,
                             Sweep sweep) {
  Halves branch_grad;
  if (partials.branch_bias) branch_grad = q.empty<Bf16>(grad.shape(), "branch gradient");
  if (!suits_warps(residual_grad)) {
    wide::add_and_norm_backward(q, branch_grad, grad, saved, dropout, gain, residual_grad, store,
                                partials);
    return branch_grad;
  }
  q.launch(for_width(gain.size(), norm_backward_kernel<1>, norm_backward_kernel<3>,
                     norm_backward_kernel<6>),
           static_cast<unsigned>(partials.gain.shape()[1]), block_shape, residual_grad, branch_grad,
           partials.gain, partials.bias, partials.branch_bias, grad, saved.residual, saved.out,
           saved.stats, gain, bias, grad.shape()[0], store, dropout, sweep);
  return branch_grad;
}

}  // namespace train

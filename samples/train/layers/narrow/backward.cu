#include "layers/cache.cuh"
#include "layers/gelu.cuh"
#include "layers/narrow/product.cuh"

namespace train::narrow {
namespace {

/// `Depth` is the width of `grad`, and `Columns` that of `in_grad`, or 0. Only a GELU's output is
/// wider than the residual stream.
template <int Depth, int Columns>
__global__ void __launch_bounds__(warp_threads* warps, 1)
    junction_backward_kernel(sg::EarlyStart start, float* new_residual_grad, Bf16* branch_grad,
                             Bf16* in_grad, float* gain_partials, float* bias_partials,
                             float* branch_partials, float* gelu_partials, const Bf16* grad,
                             const float* residual_grad, const float* residual, const float* stats,
                             const Bf16* before_gelu, const Bf16* opening_weight, const float* gain,
                             const Bf16* closing_weight, Dropout dropout) {
  constexpr int chunks = std::max(Columns / partial_columns, 1);
  constexpr bool has_gelu = Columns > width;
  __shared__ WarpSums sums;
  __shared__ Rows rows;
  const auto at = [](int turn) { return own_token(turn) * width + column_of(0); };
  const auto wide_at = [&](int turn, int chunk) {
    return own_token(turn) * Columns + column_of(chunk);
  };

  // Every load goes as early as registers allow. See Note [Early loads].
  Product<Depth, width, Way::across> opening;
  Product<width, std::max(Columns, width), Way::across> closing;
  const auto fetch_closing = [&] {
    if (Columns > 0) closing.fetch(closing_weight, Columns);
  };
  opening.fetch(opening_weight, width);
  if (holds_both(Depth, Columns)) fetch_closing();
  for (int turn = 0; turn < warp_tokens; ++turn) {  // The forward pass is long past.
    bring_to_cache(residual + at(turn));
    bring_to_cache(stats + 2 * own_token(turn));
    for (int c = 0; has_gelu && c < chunks; ++c) bring_to_cache(before_gelu + wide_at(turn, c));
  }
  const Four g = Four::load(gain + column_of(0));
  start.wait();

  opening.stage(sums, grad);
  Four x[warp_tokens][1];
  Four dx[warp_tokens][1];
  Pack<2> moments[warp_tokens];
  for (int turn = 0; turn < warp_tokens; ++turn) {
    x[turn][0] = Four::load(residual + at(turn));
    if (residual_grad != nullptr) dx[turn][0] = Four::load(residual_grad + at(turn));
    moments[turn] = Pack<2>::load(stats + 2 * own_token(turn));
  }
  opening.multiply_staged(sums);
  if (!holds_both(Depth, Columns)) fetch_closing();
  Raw<unsigned, 2> saved[warp_tokens * chunks] = {};
  for (int n = 0; has_gelu && n < warp_tokens * chunks; ++n) {
    saved[n] = Four::fetch(before_gelu + wide_at(n / chunks, n % chunks));
  }
  const DropoutMask mask{dropout};
  __syncthreads();

  NormSums<1> totals;
  for (int turn = 0; turn < warp_tokens; ++turn) {
    Four dy[] = {opening.result(sums, turn, 0)};
    standardise(x[turn][0], moments[turn]);
    add_norm_grad(dx[turn], totals, x[turn], dy, moments[turn][1], [&](int) { return g; });
  }
  for (int turn = 0; turn < warp_tokens; ++turn) {
    Four& branch = dx[turn][0];
    branch.store(new_residual_grad + at(turn));
    if (Columns == 0) continue;
    mask.apply(branch, at(turn));
    totals.branch[0] += branch;
    branch.store(rows.own(turn));
    branch.store(branch_grad + at(turn));
  }

  Four gelu_totals[chunks];
  if constexpr (Columns > 0) {
    __syncthreads();
    closing.multiply_rows(sums, rows);
    __syncthreads();
#pragma unroll
    for (int n = 0; n < warp_tokens * chunks; ++n) {
      Four dy = closing.result(sums, n / chunks, n % chunks);
      if constexpr (has_gelu) {
        const Four before = Four::widen(saved[n]);
        for (int i = 0; i < 4; ++i) dy[i] *= Gelu{before[i]}.slope;
        gelu_totals[n % chunks] += dy;
      }
      dy.store(in_grad + wide_at(n / chunks, n % chunks));
    }
  }

  // Each vector's sum over the warps falls to one warp, so that they all share two barriers.
  const auto place = [](int warp, int vector) {
    return &sums.values[warp][0][0] + column_of(vector);
  };
  __syncthreads();
  totals.gain[0].store(place(threadIdx.y, 0));
  totals.bias[0].store(place(threadIdx.y, 1));
  totals.branch[0].store(place(threadIdx.y, 2));
  for (int c = 0; has_gelu && c < chunks; ++c) gelu_totals[c].store(place(threadIdx.y, 3 + c));
  __syncthreads();
  const int vector = threadIdx.y;
  if (vector >= 3 + (has_gelu ? chunks : 0)) return;
  float* partials = vector == 0 ? gain_partials : vector == 1 ? bias_partials : branch_partials;
  if (vector >= 3) {
    partials = gelu_partials + (vector - 3) * gridDim.x * partial_columns;
  }
  if (partials == nullptr) return;
  Four total;
  for (int warp = 0; warp < warps; ++warp) total += Four::load(place(warp, vector));
  total.store(partials + blockIdx.x * partial_columns + column_of(0));
}

}  // namespace

Gradients cross_backward(sg::Queue& q, const Junction& junction, const Halves& grad,
                         const Halves& before_gelu, const Normed& saved,
                         const Floats& residual_grad, const JunctionGrads& to) {
  const std::int64_t tokens = grad.shape()[0];
  const Halves& closing = junction.closing.weight;
  Gradients result{q.empty<float>({tokens, width}, "residual gradient"), {}, {}};
  if (closing) {
    result.branch = q.empty<Bf16>({tokens, width}, "branch gradient");
    result.in = q.empty<Bf16>({tokens, closing.shape()[1]}, "input gradient");
  }
  const auto launch = [&](auto kernel) {
    q.launch(kernel, blocks_for(tokens, block_tokens), dim3{warp_threads, warps}, result.residual,
             result.branch, result.in, to.norm.gain, to.norm.bias, to.norm.branch_bias,
             to.gelu_bias, grad, residual_grad, saved.residual, saved.stats, before_gelu,
             junction.opening.weight, junction.gain, closing, junction.dropout);
  };
  if (!closing) {
    launch(junction_backward_kernel<3 * width, 0>);
  } else if (junction.has_gelu) {
    launch(junction_backward_kernel<4 * width, width>);
  } else if (grad.shape()[1] == width) {
    launch(junction_backward_kernel<width, 4 * width>);
  } else {
    launch(junction_backward_kernel<3 * width, 4 * width>);
  }
  return result;
}

}  // namespace train::narrow

#include "layers/gelu.cuh"
#include "layers/narrow/product.cuh"

namespace train::narrow {
namespace {

/// `Depth` is the width of `in`, or 0, and `Columns` that of `out`.
template <int Depth, int Columns>
__global__ void __launch_bounds__(warp_threads* warps, 1)
    junction_kernel(sg::EarlyStart start, float* new_residual, Bf16* normed, float* stats,
                    Bf16* out, Bf16* before_gelu, const Bf16* in, const float* residual,
                    const Bf16* closing_weight, const Bf16* closing_bias, const float* gain,
                    const float* bias, const Bf16* opening_weight, const Bf16* opening_bias,
                    Dropout dropout) {
  constexpr int chunks = Columns / partial_columns;
  __shared__ WarpSums sums;
  __shared__ Rows rows;
  const auto at = [](int turn) { return own_token(turn) * width + column_of(0); };

  // Every load goes as early as registers allow. See Note [Early loads].
  Product<std::max(Depth, width), width, Way::along> closing;
  Product<width, Columns, Way::along> opening;
  if (Depth > 0) closing.fetch(closing_weight, Depth);
  if (holds_both(Depth, Columns)) opening.fetch(opening_weight, width);
  const Four g = Four::load(gain + column_of(0));
  const Four b = Four::load(bias + column_of(0));
  Raw<unsigned, 2> branch_bias{};
  if (Depth > 0) branch_bias = Four::fetch(closing_bias + column_of(0));
  Raw<unsigned, 2> out_bias[chunks] = {};
  for (int c = 0; c < chunks && opening_bias != nullptr; ++c) {
    out_bias[c] = Four::fetch(opening_bias + column_of(c));
  }

  start.wait();

  if (Depth > 0) closing.stage(sums, in);
  Four x[warp_tokens][1];
  for (int turn = 0; turn < warp_tokens; ++turn) x[turn][0] = Four::load(residual + at(turn));
  if constexpr (Depth > 0) {
    closing.multiply_staged(sums);
    if (!holds_both(Depth, Columns)) opening.fetch(opening_weight, width);
    const DropoutMask mask{dropout};
    __syncthreads();
    for (int turn = 0; turn < warp_tokens; ++turn) {
      Four branch = closing.result(sums, turn, 0);
      branch += Four::widen(branch_bias);
      mask.apply(branch, at(turn));
      x[turn][0] += branch;
      x[turn][0].store(new_residual + at(turn));
    }
  }
  Pack<2> moments[warp_tokens];
  for (int turn = 0; turn < warp_tokens; ++turn) moments[turn] = standardise(x[turn]);
  for (int turn = 0; turn < warp_tokens; ++turn) {
    Four y = b;
    for (int i = 0; i < 4; ++i) y[i] += x[turn][0][i] * g[i];
    y.store(rows.own(turn));
    y.store(normed + at(turn));
    if (threadIdx.x == 0) moments[turn].store(stats + 2 * own_token(turn));
  }
  __syncthreads();

  opening.multiply_rows(sums, rows);
  __syncthreads();
#pragma unroll
  for (int n = 0; n < warp_tokens * chunks; ++n) {
    const int turn = n / chunks;
    const int c = n % chunks;
    const std::size_t to = own_token(turn) * Columns + column_of(c);
    Four y = opening.result(sums, turn, c);
    y += Four::widen(out_bias[c]);
    if (before_gelu != nullptr) {
      y.store(before_gelu + to);
      for (int i = 0; i < 4; ++i) y[i] = Gelu{y[i]}.value;
    }
    y.store(out + to);
  }
}

}  // namespace

Crossing cross(sg::Queue& q, const Junction& junction, const Halves& in, const Floats& residual) {
  const std::int64_t tokens = residual.shape()[0];
  const std::int64_t columns = junction.opening.weight.shape()[0];
  const Floats sum = in ? q.empty<float>(residual.shape(), "residual") : Floats{};
  Crossing result{{in ? sum : residual, q.empty<Bf16>(residual.shape(), "normed"),
                   q.empty<float>({tokens, 2}, "norm stats")},
                  {q.empty<Bf16>({tokens, columns}, "product"),
                   junction.has_gelu ? q.empty<Bf16>({tokens, columns}, "widened") : Halves{}}};
  const auto launch = [&](auto kernel) {
    q.launch(kernel, blocks_for(tokens, block_tokens), dim3{warp_threads, warps}, sum,
             result.normed.out, result.normed.stats, result.opened.out, result.opened.saved, in,
             residual, junction.closing.weight, junction.closing.bias, junction.gain, junction.bias,
             junction.opening.weight, junction.opening.bias, junction.dropout);
  };
  if (!in) {
    launch(junction_kernel<0, 3 * width>);
  } else if (junction.has_gelu) {
    launch(junction_kernel<width, 4 * width>);
  } else if (columns == width) {
    launch(junction_kernel<4 * width, width>);
  } else {
    launch(junction_kernel<4 * width, 3 * width>);
  }
  return result;
}

}  // namespace train::narrow

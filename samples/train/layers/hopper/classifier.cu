// The classifier with no pass of its own over the logits, which for GPT-2 are the largest tensor.
//
// The product's epilogue stores exp(logit - shift) and sums each row. A token's shift is known
// beforehand: it comes from the logit of its target. Softmax then only has to divide each row by
// its sum, and that factor moves out of the two backward products and onto their narrow sides.
#include "layers/hopper/layers.hpp"
#include "layers/hopper/product.cuh"

namespace train::hopper {
namespace {

using Four = Pack<4>;
constexpr int warps = 8;
const dim3 block_shape{warp_threads, warps};

/// bf16 has fp32's range. With the target's term at e^-30, a sum below e^50 is a loss below 80, and
/// leaves room for the factors that follow. A token with a larger loss is done again, slowly.
constexpr float headroom = 30;
constexpr float largest_sum = 5e21F;

__device__ std::size_t own_token() { return blockIdx.x * warps + threadIdx.y; }

/// By a whole warp.
__device__ float dot(const Bf16* left, const Bf16* right, int width) {
  float sum = 0;
  for (int column = threadIdx.x * 4; column < width; column += partial_columns) {
    const Four a = Four::load(left + column);
    const Four b = Four::load(right + column);
    for (int i = 0; i < 4; ++i) sum += a[i] * b[i];
  }
  return lane_sum(sum);
}

__device__ void scale_row(Bf16* row, int width, float factor) {
  for (int column = threadIdx.x * 4; column < width; column += partial_columns) {
    Four x = Four::load(row + column);
    for (int i = 0; i < 4; ++i) x[i] *= factor;
    x.store(row + column);
  }
}

__global__ void shifts_kernel(sg::EarlyStart start, float* shifts, const Bf16* in,
                              const Bf16* weight, const int* targets, int width) {
  start.wait();
  const std::size_t token = own_token();
  const float logit =
      dot(in + token * width, weight + static_cast<std::size_t>(targets[token]) * width, width);
  if (threadIdx.x == 0) shifts[token] = logit + headroom;
}

/// `tile_sums` is `[tokens, columns of tiles]`.
TRAIN_PRODUCT_KERNEL terms_kernel(sg::EarlyStart start, Bf16* terms, const Bf16*, TRAIN_MAP in,
                                  const Bf16*, TRAIN_MAP weight, Tiling tiling, float* tile_sums,
                                  const float* shifts, int vocabulary) {
  run(start, OneProduct<Way::along>{in, weight, tiling}, [&](auto& worker) {
    while (worker.next()) {
      Sums sums;
      fill(sums, [&](int, int piece, int i) {
        return worker.column(piece, i) < vocabulary ? 0 : -INFINITY;
      });
      float exponents[2][2];
      for (int n = 0; n < 4; ++n) {
        exponents[n / 2][n % 2] = -log2_e * shifts[worker.row(n / 2, n % 2 * 2)];
      }
      worker.multiply(sums);
      float row_sums[2][2] = {};
      worker.store(sums, terms, [&](int half, int piece) {
        for (int i = 0; i < 8; ++i) {
          float& term = sums[half][piece][i];
          asm("ex2.approx.ftz.f32 %0, %1;"
              : "=f"(term)
              : "f"(term * log2_e + exponents[half][i / 2 % 2]));
          row_sums[half][i / 2 % 2] += term;
        }
      });
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        const float sum = lane_sum<4>(row_sums[n / 2][n % 2]);
        const std::size_t token = worker.row(n / 2, n % 2 * 2);
        if (worker.lane() % 4 != n) continue;
        tile_sums[token * 2 * tiling.column_pairs + worker.tile().column / tile_columns] = sum;
      }
    }
  });
}

/// Turns each row of `terms` into the logits' gradient over the token's factor, and multiplies
/// the token's input by that factor.
__global__ void losses_kernel(sg::EarlyStart start, float* losses, float* factors, Bf16* terms,
                              Bf16* in, const float* tile_sums, const float* shifts,
                              const Bf16* weight, const int* targets, float share, int vocabulary,
                              int columns, int width) {
  start.wait();
  const std::size_t token = own_token();
  const int tiles = columns / tile_columns;
  Bf16* row = terms + token * columns;
  float sum = 0;
  for (int tile = threadIdx.x; tile < tiles; tile += warp_threads) {
    sum += tile_sums[token * tiles + tile];
  }
  sum = lane_sum(sum);

  float target_exponent = -headroom;
  if (sum > largest_sum) {
    const auto logit = [&](std::size_t id) {
      return dot(in + token * width, weight + id * width, width);
    };
    float top = -INFINITY;
    for (int id = 0; id < vocabulary; ++id) top = fmaxf(top, logit(id));
    sum = 0;
    for (int id = 0; id < vocabulary; ++id) {
      const float term = __expf(logit(id) - top);
      sum += term;
      if (threadIdx.x == 0) row[id] = Bf16{term};
    }
    target_exponent = shifts[token] - headroom - top;
  }

  const float factor = share / sum;
  if (threadIdx.x == 0) {
    const float target_term = expf(target_exponent);
    row[targets[token]] = Bf16{target_term - sum};
    losses[token] = (logf(sum) - target_exponent) * share;
    factors[token] = factor;
  }
  scale_row(in + token * width, width, factor);
}

__global__ void scale_rows_kernel(sg::EarlyStart start, Bf16* rows, const float* factors,
                                  int width) {
  start.wait();
  scale_row(rows + own_token() * width, width, factors[own_token()]);
}

}  // namespace

Halves classify(sg::Queue& q, Linear& linear, const Halves& in, const Halves& weight,
                const Targets& targets, const Floats& weight_grad, Store store) {
  constexpr int band_tiles = 32;  // Their inputs stay in the L2 cache while the weight goes by.
  const std::int64_t tokens = in.shape()[0];
  const std::int64_t width = in.shape()[1];
  const std::int64_t columns = weight.shape()[0];
  const unsigned blocks = blocks_for(tokens, warps);
  const auto shifts = q.empty<float>({tokens}, "logit shifts");
  const auto terms = q.empty<Bf16>({tokens, columns}, "softmax terms");
  const auto tile_sums = q.empty<float>({tokens, columns / tile_columns}, "softmax sums");
  const auto factors = q.empty<float>({tokens}, "softmax factors");
  q.launch(shifts_kernel, blocks, block_shape, shifts, in, weight, targets.ids, width);
  launch(q, terms_kernel, {resident_pairs(q), band_tiles}, terms, in, weight, tile_sums, shifts,
         targets.vocabulary);
  q.launch(losses_kernel, blocks, block_shape, targets.losses, factors, terms, in, tile_sums,
           shifts, weight, targets.ids, targets.share, targets.vocabulary, columns, width);
  linear.weight_grad(q, {terms, in, weight_grad}, store);
  Halves grad = linear.input_grad(q, terms, weight);
  q.launch(scale_rows_kernel, blocks, block_shape, grad, factors, width);
  return grad;
}

}  // namespace train::hopper

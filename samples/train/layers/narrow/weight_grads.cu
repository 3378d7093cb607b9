// The gradients of a whole block's weights in one launch. As five kernels of cuBLASLt's, they would
// take the multiprocessors on which the next junction is to start early.
#include <cuda_pipeline.h>

#include <array>

#include "layers/narrow/product.cuh"

namespace train::narrow {
namespace {

constexpr int tile = 64;
constexpr int threads = 128;
constexpr int step_tokens = 32;
constexpr int stages = 5;
constexpr int stride = tile + 8;  // Puts a fragment's rows in different banks.

struct Extents {
  constexpr int tiles() const { return out / tile * (in / tile); }

  int out;
  int in;
};

/// Four matrices of 8 by 8, transposed. Each lane names a row of one.
__device__ void load_transposed(unsigned (&to)[4], const std::uint16_t* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(row)))
               : "memory");
}

/// A warp has a quarter of the tile.
__device__ void multiply_tile(float* result, const Bf16* grad, const Bf16* in, Extents extents,
                              int number, int tokens, Store store) {
  alignas(16) __shared__ std::uint16_t ring[stages][2][step_tokens][stride];
  const int first_row = number / (extents.in / tile) * tile;
  const int first_column = number % (extents.in / tile) * tile;
  const int steps = tokens / step_tokens;
  const auto fetch = [&](int step) {
    const int column = threadIdx.x % 8 * 8;
#pragma unroll
    for (int first = 0; first < step_tokens && step < steps; first += threads / 8) {
      const int row = first + threadIdx.x / 8;
      const int token = step * step_tokens + row;
      auto& stage = ring[step % stages];
      __pipeline_memcpy_async(&stage[0][row][column],
                              grad + token * extents.out + first_row + column, 16);
      __pipeline_memcpy_async(&stage[1][row][column],
                              in + token * extents.in + first_column + column, 16);
    }
    __pipeline_commit();
  };
  for (int step = 0; step < stages - 1; ++step) fetch(step);

  const int own_row = threadIdx.x / warp_threads / 2 * 32;
  const int own_column = threadIdx.x / warp_threads % 2 * 32;
  const int lane = threadIdx.x % warp_threads;
  float sums[2][4][4] = {};
  for (int step = 0; step < steps; ++step) {
    __pipeline_wait_prior(stages - 2);
    __syncthreads();
    fetch(step + stages - 1);
    const auto& [grads, ins] = ring[step % stages];
#pragma unroll
    for (int token = 0; token < step_tokens; token += 16) {
      unsigned left[2][4];
      unsigned right[2][4];
      for (int i = 0; i < 2; ++i) {
        load_transposed(
            left[i], &grads[token + lane % 8 + lane / 16 * 8][own_row + i * 16 + lane / 8 % 2 * 8]);
        load_transposed(right[i], &ins[token + lane % 16][own_column + i * 16 + lane / 16 * 8]);
      }
#pragma unroll
      for (int n = 0; n < 8; ++n) {
        const unsigned* pair = &right[n / 2 % 2][n % 2 * 2];
        add_product(sums[n / 4][n % 4], left[n / 4], pair[0], pair[1]);
      }
    }
  }

  result +=
      (first_row + own_row + lane / 4) * extents.in + first_column + own_column + lane % 4 * 2;
#pragma unroll
  for (int n = 0; n < 16; ++n) {
    const int row = n / 4 * 8;
    const float* two = &sums[row / 16][n % 4][row % 16 / 4];
    float* to = result + row * extents.in + n % 4 * 8;
    Pack<2> sum{{two[0], two[1]}};
    if (store == Store::add) sum += Pack<2>::load(to);
    sum.store(to);
  }
}

struct Operands {
  float* result;
  const Bf16* grad;
  const Bf16* in;
  Extents extents;
};
struct Products {
  Operands each[most_postponed];
};

__global__ void __launch_bounds__(threads)
    weight_grads_kernel(const __grid_constant__ Products products, int tokens, Store store) {
  const Operands* own = products.each;
  int number = static_cast<int>(blockIdx.x);
  for (; number >= own->extents.tiles(); ++own) number -= own->extents.tiles();
  multiply_tile(own->result, own->grad, own->in, own->extents, number, tokens, store);
}

}  // namespace

void weight_grads(sg::Queue& q, const std::vector<WeightGrad>& wanted, Store store) {
  std::array<WeightGrad, most_postponed> w;
  for (std::size_t i = 0; i < wanted.size(); ++i) w.at(i) = wanted[i];
  const auto launch = [&](cudaStream_t stream) {
    Products products{};
    int tiles = 0;
    for (Operands* operands = products.each; const auto& [grad, in, result] : wanted) {
      const Extents extents{static_cast<int>(result.shape()[0]),
                            static_cast<int>(result.shape()[1])};
      *operands++ = {result.data(), grad.data(), in.data(), extents};
      tiles += extents.tiles();
    }
    const auto tokens = static_cast<int>(w[0].in.shape()[0]);
    weight_grads_kernel<<<tiles, threads, 0, stream>>>(products, tokens, store);
    check(cudaGetLastError());
  };
  q.call({w[0].grad, w[0].in, w[1].grad, w[1].in, w[2].grad, w[2].in, w[3].grad, w[3].in, w[4].grad,
          w[4].in},
         {w[0].result, w[1].result, w[2].result, w[3].result, w[4].result}, launch);
}

}  // namespace train::narrow

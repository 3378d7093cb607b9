// With a context of one tile, a block owns a whole head, and its time is all latency. So the work
// is spread thinly: a warp computes 16 by 16 scores, and then 16 rows of one gradient.
#include "layers/attention/bias_sums.cuh"
#include "layers/attention/tiles.cuh"

namespace train::attention::one_tile {
namespace {

constexpr int head_size = 32;
constexpr int bands = tile_rows / 16;
constexpr int block_threads = bands * bands * warp_threads;
using H = Head<head_size>;

enum Part { query, key, value, out_gradient };

struct Shared {
  Tile<head_size> inputs[4];  ///< By Part.
  Tile<tile_rows> weights;    ///< Queries are in rows, here and below.
  Tile<tile_rows> score_grads;
  float log_sums[tile_rows];
  float deltas[tile_rows];
};

/// Transposes each row as 4 by 4 words. No dot product of rows changes, and the sums that a lane
/// gets from the tensor cores are then neighbours in memory.
__device__ void put(Tile<head_size>& tile, int row, const Raw<unsigned, 4>& words) {
  for (int i = 0; i < 4; ++i) {
    *reinterpret_cast<unsigned*>(&tile.rows[row][i * 8 + lane() % 4 * 2]) = words.items[i];
  }
}

__device__ void load(Shared& shared, const Bf16* qkv, const Bf16* out, const Bf16* out_grad,
                     const float* log_sums) {
  const int row = threadIdx.x / 4 % tile_rows;
  const auto words_of = [&](const Bf16* from, int parts, int part) {
    from += H::at(0, parts, part) + row * parts * H::width() + lane() % 4 * 8;
    return *reinterpret_cast<const Raw<unsigned, 4>*>(from);
  };
  if (threadIdx.x < block_threads / 2) {
    const Raw<unsigned, 4> words[3] = {words_of(qkv, 3, query), words_of(qkv, 3, key),
                                       words_of(qkv, 3, value)};
    for (int part = 0; part < 3; ++part) put(shared.inputs[part], row, words[part]);
    return;
  }
  const auto outputs = words_of(out, 1, 0);
  const auto grads = words_of(out_grad, 1, 0);
  const float log_sum = log_sums[H::stats_at(0) + row];
  put(shared.inputs[out_gradient], row, grads);
  float delta = 0;
  for (int i = 0; i < 4; ++i) delta += dot_of_pairs(outputs.items[i], grads.items[i]);
  delta = lane_sum<4>(delta);
  if (lane() % 4 != 0) return;
  shared.log_sums[row] = log_sum;
  shared.deltas[row] = delta;
}

/// 16 rows of `left` times the transpose of 16 rows of `right`.
__device__ Sums<16> dot_bands(const Tile<head_size>& left, int left_row,
                              const Tile<head_size>& right, int right_row) {
  Sums<16> sums;
#pragma unroll
  for (int k = 0; k < head_size; k += 16) {
    unsigned a[4];
    unsigned b[4];
    load_matrices<false>(a, &left.rows[left_row + lane() % 16][k + lane() / 16 * 8]);
    load_matrices<false>(b, &right.rows[right_row + lane() % 16][k + lane() / 16 * 8]);
    mma(sums.values[0], a, b[0], b[2]);
    mma(sums.values[1], a, b[1], b[3]);
  }
  return sums;
}

__device__ void differentiate(Shared& shared, int first_query, int first_key,
                              const DropoutMask& mask) {
  const auto& inputs = shared.inputs;
  Sums<16> weights = dot_bands(inputs[query], first_query, inputs[key], first_key);
  Sums<16> grads = dot_bands(inputs[out_gradient], first_query, inputs[value], first_key);
  Sums<16>::each([&](int j, int e, int half, int column) {
    const int row = first_query + lane() / 4 + half * 8;
    column += first_key;
    const float exponent = weights.values[j][e] * H::scale2() - shared.log_sums[row];
    const float probability = column > row ? 0 : fast_exp2(exponent);
    const float factor = mask.is_on() ? mask.factor(row * tile_rows + column) : 1;
    weights.values[j][e] = probability * factor;
    grads.values[j][e] = probability * (grads.values[j][e] * factor - shared.deltas[row]);
  });
  Sums<16>::each([&](int j, int e, int half, int column) {
    if (e % 2 != 0) return;
    const auto keep = [&](Tile<tile_rows>& to, const Sums<16>& from) {
      std::uint16_t* at = &to.rows[first_query + lane() / 4 + half * 8][first_key + column];
      *reinterpret_cast<unsigned*>(at) = bf16_pair(from.values[j][e], from.values[j][e + 1]);
    };
    keep(shared.weights, weights);
    keep(shared.score_grads, grads);
  });
}

/// 16 rows of the gradient of `part`, before scaling.
__device__ Sums<head_size> gradient(const Shared& shared, int part, int first_row) {
  const Tile<tile_rows>& left = part == value ? shared.weights : shared.score_grads;
  const Tile<head_size>& right = shared.inputs[part == value ? out_gradient : key - part];
  const int end = part == query ? first_row + 16 : tile_rows;
  Sums<head_size> sums;
#pragma unroll 1
  for (int other = part == query ? 0 : first_row; other < end; other += 16) {
    unsigned b[2][4];
    for (int j = 0; j < 2; ++j) {
      load_matrices<true>(b[j], &right.rows[other + lane() % 16][j * 16 + lane() / 16 * 8]);
    }
    unsigned a[4];
    if (part == query) {
      load_matrices<false>(a, &left.rows[first_row + lane() % 16][other + lane() / 16 * 8]);
    } else {
      load_matrices<true>(
          a, &left.rows[other + lane() % 8 + lane() / 16 * 8][first_row + lane() / 8 % 2 * 8]);
    }
    for (int j = 0; j < 4; ++j)
      mma(sums.values[j], a, b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
  }
  return sums;
}

__global__ void __launch_bounds__(block_threads)
    one_tile_grads_kernel(sg::EarlyStart start, Bf16* qkv_grad, float* bias_partials,
                          const Bf16* qkv, const Bf16* out, const Bf16* out_grad,
                          const float* log_sums, BiasGroups bias, Dropout dropout) {
  start.wait();
  __shared__ Shared shared;
  load(shared, qkv, out, out_grad, log_sums);
  const DropoutMask mask{dropout, H::number()};
  const int high = threadIdx.x / warp_threads / bands;
  const int band = threadIdx.x / warp_threads % bands;
  __syncthreads();
  if (band <= high) differentiate(shared, high * 16, band * 16, mask);
  __syncthreads();

  const int part = high;
  if (part > value) return;
  const Sums<head_size> sums = gradient(shared, part, band * 16);
  const float scale = part == value ? 1 : H::scale();
  Pack<8> column_sums;
  for (int half = 0; half < 2; ++half) {
    Raw<unsigned, 4> words;
    for (int j = 0; j < 4; ++j) {
      words.items[j] =
          bf16_pair(sums.values[j][half * 2] * scale, sums.values[j][half * 2 + 1] * scale);
    }
    const int row = band * 16 + lane() / 4 + half * 8;
    Bf16* to = qkv_grad + H::at(0, 3, part) + row * 3 * H::width() + lane() % 4 * 8;
    *reinterpret_cast<Raw<unsigned, 4>*>(to) = words;
    for (int i = 0; i < 8; ++i) column_sums[i] += half_of(words.items[i / 2], i % 2);
  }
  if (bias_partials == nullptr) return;
  for (int step = 4; step < warp_threads; step *= 2) {
    for (float& sum : column_sums.values) sum += __shfl_xor_sync(whole_warp, sum, step);
  }
  if (lane() >= 4) return;
  bias.store(bias_partials, blockIdx.y * bands + band,
             part * H::width() + blockIdx.x * head_size + lane() * 8, column_sums);
}

}  // namespace

bool takes(const Config& config) {
  return config.context == tile_rows && config.width == config.heads * head_size;
}

void backward(sg::Queue& q, const Config& config, const Backward& tensors, const Dropout& dropout) {
  q.launch(one_tile_grads_kernel, grid_for(config, tensors.qkv.shape()[0]), block_threads,
           tensors.qkv_grad, tensors.bias_partials, tensors.qkv, tensors.saved.out,
           tensors.out_grad, tensors.saved.log_sums, BiasGroups{tensors, tokens_per_group},
           dropout);
}

}  // namespace train::attention::one_tile

#include "layers/common.cuh"

namespace train {
namespace {

using Four = Pack<4>;
constexpr int warps = 8;
const dim3 block_shape{warp_threads, warps};

/// Blocks go along the tokens in x, and along chunks of 128 columns in y.
__device__ int own_column() { return blockIdx.y * partial_columns + threadIdx.x * 4; }

__global__ void embed_kernel(sg::EarlyStart start, float* out, const int* ids, const float* tokens,
                             const float* positions, unsigned rows, int context, int width,
                             Dropout dropout) {
  start.wait();
  const std::size_t row = blockIdx.x * warps + threadIdx.y;
  if (row >= rows || own_column() >= width) return;
  Four sum = Four::load(tokens + static_cast<std::size_t>(ids[row]) * width + own_column());
  sum += Four::load(positions + row % context * width + own_column());
  DropoutMask{dropout}.apply(sum, row * width + own_column());
  sum.store(out + row * width + own_column());
}

/// A warp sums this many of the sorted tokens, so that a frequent id is shared among many.
constexpr int stretch = 16;

__device__ void add_to(float* to, Four sum) {
  sum += Four::load(to);
  sum.store(to);
}

/// Adds each run of equal ids to its row. What goes on from the stretch before is left in `rests`.
__global__ void token_grads_kernel(sg::EarlyStart start, float* token_grads, float* rests,
                                   const float* grad, const int* sorted_ids, const int* rows,
                                   unsigned tokens, int width, Dropout dropout) {
  start.wait();
  const std::size_t own = blockIdx.x * blockDim.y + threadIdx.y;
  const std::size_t first = own * stretch;
  if (first >= tokens || own_column() >= width) return;
  const DropoutMask mask{dropout};
  int ids[stretch];
  Four parts[stretch];
#pragma unroll
  for (int i = 0; i < stretch; ++i) {
    // Past the end, the last token repeats. Its gradient counts once.
    const std::size_t place = min(first + i, std::size_t{tokens} - 1);
    const std::size_t at = static_cast<std::size_t>(rows[place]) * width + own_column();
    ids[i] = sorted_ids[place];
    parts[i] = Four::load(grad + at);
    mask.apply(parts[i], at);
  }
  const int id_before = own > 0 ? sorted_ids[first - 1] : -1;
  Four sum;
#pragma unroll
  for (int i = 0; i < stretch; ++i) {
    if (first + i < tokens) sum += parts[i];
    if (i + 1 < stretch && ids[i + 1] == ids[i]) continue;
    if (ids[i] == id_before) {
      sum.store(rests + own * width + own_column());
    } else {
      add_to(token_grads + static_cast<std::size_t>(ids[i]) * width + own_column(), sum);
    }
    sum = {};
  }
}

/// The block of the first stretch into which a run goes on adds all of that run's rests.
__global__ void token_rests_kernel(sg::EarlyStart start, float* token_grads, const float* rests,
                                   const int* sorted_ids, int width) {
  start.wait();
  const std::size_t own = blockIdx.x;
  const int id = sorted_ids[own * stretch];
  const auto goes_on_in = [&](std::size_t other) {
    return other > 0 && other < gridDim.x && sorted_ids[other * stretch - 1] == id &&
           sorted_ids[other * stretch] == id;
  };
  if (!goes_on_in(own) || goes_on_in(own - 1)) return;
  Four sum;
  const bool is_inside = own_column() < width;
  for (std::size_t other = own + threadIdx.y; is_inside && goes_on_in(other); other += warps) {
    sum += Four::load(rests + other * width + own_column());
  }
  sum = sum_rows<warps>(sum);
  if (threadIdx.y == 0 && is_inside)
    add_to(token_grads + static_cast<std::size_t>(id) * width + own_column(), sum);
}

/// Up to this many rows, it is faster for a block to look for its id among all tokens than to sort.
constexpr int most_rows_to_scan = 256;
constexpr int scanning_warps = 32;

/// A warp first lists its tokens that have the block's id, so that their loads can overlap.
__global__ void __launch_bounds__(scanning_warps* warp_threads)
    scan_token_grads_kernel(sg::EarlyStart start, float* token_grads, const float* grad,
                            const int* ids, unsigned tokens, int width, Dropout dropout) {
  start.wait();
  constexpr unsigned block_threads = scanning_warps * warp_threads;
  constexpr int looks = 6;  // For each lane, in a pass.
  constexpr int in_flight = 6;
  __shared__ unsigned lists[scanning_warps][looks * warp_threads];
  unsigned* list = lists[threadIdx.y];
  const DropoutMask mask{dropout};
  Four sum;
  for (unsigned first = 0; first < tokens; first += looks * block_threads) {
    const auto token = [&](int i) {
      return first + i * block_threads + threadIdx.y * warp_threads + threadIdx.x;
    };
    int seen[looks];
    for (int i = 0; i < looks; ++i) seen[i] = token(i) < tokens ? ids[token(i)] : -1;
    int count = 0;
    for (int i = 0; i < looks; ++i) {
      const bool matches = seen[i] == static_cast<int>(blockIdx.x);
      const unsigned lanes = __ballot_sync(whole_warp, matches);
      if (matches) list[count + __popc(lanes & ((1U << threadIdx.x) - 1))] = token(i);
      count += __popc(lanes);
    }
    __syncwarp();
    if (own_column() >= width) count = 0;
    for (int done = 0; done < count; done += in_flight) {
      const auto at = [&](int i) { return std::size_t{list[done + i]} * width + own_column(); };
      Four parts[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if (done + i < count) parts[i] = Four::load(grad + at(i));
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if (done + i < count) mask.apply(parts[i], at(i));
        sum += parts[i];
      }
    }
    __syncwarp();
  }
  sum = sum_rows<scanning_warps>(sum);
  if (threadIdx.y != 0 || own_column() >= width) return;
  add_to(token_grads + blockIdx.x * width + own_column(), sum);
}

__global__ void position_grads_kernel(sg::EarlyStart start, float* position_grads,
                                      const float* grad, int batch, int width, Dropout dropout,
                                      Store store) {
  start.wait();
  const DropoutMask mask{dropout};
  const bool is_inside = own_column() < width;
  Four sum;
#pragma unroll 4
  for (std::size_t sequence = threadIdx.y; sequence < (is_inside ? batch : 0); sequence += warps) {
    const std::size_t at = (sequence * gridDim.x + blockIdx.x) * width + own_column();
    Four part = Four::load(grad + at);
    mask.apply(part, at);
    sum += part;
  }
  sum = sum_rows<warps>(sum);
  if (threadIdx.y != 0 || !is_inside) return;
  float* to = position_grads + blockIdx.x * width + own_column();
  store == Store::add ? add_to(to, sum) : sum.store(to);
}

dim3 grid_shape(std::int64_t blocks, std::int64_t width) {
  return {static_cast<unsigned>(blocks), blocks_for(width, partial_columns)};
}

}  // namespace

Floats embed(sg::Queue& q, const Ids& ids, const Floats& tokens, const Floats& positions,
             const Dropout& dropout) {
  const std::int64_t width = tokens.shape()[1];
  auto out = q.empty<float>({ids.size(), width}, "residual");
  q.launch(embed_kernel, grid_shape(blocks_for(ids.size(), warps), width), block_shape, out, ids,
           tokens, positions, ids.size(), positions.shape()[0], width, dropout);
  return out;
}

sg::Sorted<int> arrange_ids(sg::Queue& q, const Ids& ids, std::int64_t rows) {
  return rows <= most_rows_to_scan ? sg::Sorted<int>{ids, {}} : sg::sort(q, ids);
}

void embed_backward(sg::Queue& q, const sg::Sorted<int>& arranged, const Floats& grad,
                    const Dropout& dropout, const Floats& token_grads, const Floats& position_grads,
                    Store store) {
  const std::int64_t tokens = arranged.values.size();
  const std::int64_t context = position_grads.shape()[0];
  const std::int64_t width = position_grads.shape()[1];
  q.launch(position_grads_kernel, grid_shape(context, width), block_shape, position_grads, grad,
           tokens / context, width, dropout, store);
  if (!arranged.indices) {
    q.launch(scan_token_grads_kernel, grid_shape(token_grads.shape()[0], width),
             dim3{warp_threads, scanning_warps}, token_grads, grad, arranged.values, tokens, width,
             dropout);
    return;
  }
  constexpr unsigned to_a_block = 4;
  const unsigned stretches = blocks_for(tokens, stretch);
  const auto rests = q.empty<float>({stretches, width}, "token gradient rests");
  q.launch(token_grads_kernel, grid_shape(blocks_for(stretches, to_a_block), width),
           dim3{warp_threads, to_a_block}, token_grads, rests, grad, arranged.values,
           arranged.indices, tokens, width, dropout);
  q.launch(token_rests_kernel, grid_shape(stretches, width), block_shape, token_grads, rests,
           arranged.values, width);
}

}  // namespace train

#include "layers/common.cuh"

namespace train {
namespace {

using Four = Pack<4>;
constexpr int warps = 8;
const dim3 block_shape{warp_threads, warps};

/// Blocks go along the tokens in x, and along chunks of 128 columns in y.
__device__ int own_column() { return blockIdx.y * partial_columns + threadIdx.x * 4; }

__global__ void embed_kernel(float* out, const int* ids, const float* tokens,
                             const float* positions, int context, int width, Dropout dropout) {
  const std::size_t row = blockIdx.x * warps + threadIdx.y;
  Four sum = Four::load(tokens + static_cast<std::size_t>(ids[row]) * width + own_column());
  sum += Four::load(positions + row % context * width + own_column());
  DropoutMask{dropout}.apply(sum, row * width + own_column());
  sum.store(out + row * width + own_column());
}

/// Sums the gradients of rows `row_of(0)` to `row_of(count - 1)` into `to`.
template <class RowOf>
__device__ void sum_into(float* to, Store store, const float* grad, int width, int count,
                         const Dropout& dropout, const RowOf& row_of) {
  const DropoutMask mask{dropout};
  Four sum;
#pragma unroll 4
  for (int i = threadIdx.y; i < count; i += warps) {
    const std::size_t at = static_cast<std::size_t>(row_of(i)) * width + own_column();
    Four part = Four::load(grad + at);
    mask.apply(part, at);
    sum += part;
  }
  sum = sum_rows<warps>(sum);
  if (threadIdx.y != 0) return;
  if (store == Store::add) sum += Four::load(to + own_column());
  sum.store(to + own_column());
}

/// The ids are sorted, and the block at the start of each run of equal ids sums that run.
__global__ void token_grads_kernel(float* token_grads, const float* grad, const int* sorted_ids,
                                   const int* rows, int width, Dropout dropout) {
  const int first = blockIdx.x;
  const int id = sorted_ids[first];
  if (first > 0 && sorted_ids[first - 1] == id) return;
  int last = first;
  for (int step = 1; step > 0;) {  // Gallops forward, then bisects.
    const bool inside = last + step < static_cast<int>(gridDim.x) && sorted_ids[last + step] == id;
    if (inside) last += step;
    step = inside ? step * 2 : step / 2;
  }
  sum_into(token_grads + static_cast<std::size_t>(id) * width, Store::add, grad, width,
           last - first + 1, dropout, [&](int i) { return rows[first + i]; });
}

__global__ void position_grads_kernel(float* position_grads, const float* grad, int batch,
                                      int width, Dropout dropout, Store store) {
  sum_into(position_grads + blockIdx.x * width, store, grad, width, batch, dropout,
           [](int sequence) { return sequence * gridDim.x + blockIdx.x; });
}

dim3 grid_shape(std::int64_t blocks, std::int64_t width) {
  return {static_cast<unsigned>(blocks), blocks_for(width, partial_columns)};
}

}  // namespace

Floats embed(sg::Queue& q, const Ids& ids, const Floats& tokens, const Floats& positions,
             const Dropout& dropout) {
  const std::int64_t width = tokens.shape()[1];
  auto out = q.empty<float>({ids.size(), width}, "residual");
  q.launch(embed_kernel, grid_shape(ids.size() / warps, width), block_shape, out, ids, tokens,
           positions, positions.shape()[0], width, dropout);
  return out;
}

void embed_backward(sg::Queue& q, const Ids& ids, const Floats& grad, const Dropout& dropout,
                    const Floats& token_grads, const Floats& position_grads, Store store) {
  const std::int64_t context = position_grads.shape()[0];
  const std::int64_t width = position_grads.shape()[1];
  q.launch(position_grads_kernel, grid_shape(context, width), block_shape, position_grads, grad,
           ids.size() / context, width, dropout, store);
  const sg::Sorted<int> sorted = sg::sort(q, ids);
  q.launch(token_grads_kernel, grid_shape(ids.size(), width), block_shape, token_grads, grad,
           sorted.values, sorted.indices, width, dropout);
}

}  // namespace train

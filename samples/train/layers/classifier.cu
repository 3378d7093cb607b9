// Softmax, cross-entropy and its gradient in one kernel, in place.
#include <cfloat>

#include "layers/common.cuh"

namespace train {
namespace {

using Eight = Pack<8>;

/// A token gets either one warp of a block, or a whole block of 32 warps.
template <class AcrossLanes>
__device__ float across_token(float value, const AcrossLanes& across_lanes) {
  __shared__ float of_warp[warp_threads];
  value = across_lanes(value);
  if (blockDim.x == warp_threads) return value;
  __syncthreads();
  if (threadIdx.x % warp_threads == 0) of_warp[threadIdx.x / warp_threads] = value;
  __syncthreads();
  return across_lanes(of_warp[threadIdx.x % warp_threads]);
}

__global__ void __launch_bounds__(1024)
    cross_entropy_kernel(sg::EarlyStart start, Bf16* logits, float* losses, const int* targets,
                         float share, unsigned tokens, int vocabulary, int columns,
                         bool with_gradient) {
  start.wait();
  const std::size_t token = blockIdx.x * blockDim.y + threadIdx.y;
  if (token >= tokens) return;
  Bf16* row = logits + token * columns;
  const int target = targets[token];
  const auto load = [&](int first) {
    Eight x = Eight::load(row + first);
    if (first + 8 <= vocabulary) return x;
    for (int i = 0; i < 8; ++i) x[i] = first + i < vocabulary ? x[i] : -INFINITY;
    return x;
  };

  float top = -FLT_MAX;
  float sum = 0;
#pragma unroll 2
  for (int first = threadIdx.x * 8; first < columns; first += blockDim.x * 8) {
    const Eight x = load(first);
    const float old_top = top;
    for (int i = 0; i < 8; ++i) top = fmaxf(top, x[i]);
    sum *= __expf(old_top - top);
    for (int i = 0; i < 8; ++i) sum += __expf(x[i] - top);
  }
  const float row_top = across_token(top, [](float x) { return lane_max(x); });
  sum = across_token(sum * __expf(top - row_top), [](float x) { return lane_sum(x); });
  const float log_sum = row_top + logf(sum);

  // The thread that will overwrite the target's logit is the one that reads it.
  if (target / 8 % blockDim.x == threadIdx.x) {
    losses[token] = (log_sum - static_cast<float>(row[target])) * share;
  }
  if (!with_gradient) return;
  __syncwarp();
  for (int first = threadIdx.x * 8; first < columns; first += blockDim.x * 8) {
    Eight x = load(first);
    for (int i = 0; i < 8; ++i) {
      x[i] = (__expf(x[i] - log_sum) - (first + i == target ? 1.F : 0.F)) * share;
    }
    x.store(row + first);
  }
}

}  // namespace

void cross_entropy(sg::Queue& q, const Halves& logits, const Targets& targets, bool with_gradient) {
  const std::int64_t columns = logits.shape()[1];
  const dim3 block = columns <= 4096 ? dim3{warp_threads, 8} : dim3{1024, 1};
  q.launch(cross_entropy_kernel, blocks_for(targets.ids.size(), block.y), block, logits,
           targets.losses, targets.ids, targets.share, targets.ids.size(), targets.vocabulary,
           columns, with_gradient);
}

}  // namespace train

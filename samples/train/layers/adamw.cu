// Clipping, AdamW and the bf16 copy of the weights, in one pass. Everything that changes from step
// to step is read from device memory, so the launch is the same every time. The kernels
// skip an update themselves, which is free, while Frame::run_if would add microseconds to each
// step.
#include <algorithm>

#include "layers/common.cuh"

namespace train {
namespace {

using Four = Pack<4>;
constexpr int threads = 256;

/// The gradients' squares are summed in at most this many parts.
constexpr int most_parts = 2 * threads;

__device__ std::int64_t first_element(std::size_t block) {
  return static_cast<std::int64_t>(block * threads + threadIdx.x) * 4;
}

/// Every thread gets the result.
__device__ float block_sum(float value) {
  constexpr int warps = threads / warp_threads;
  __shared__ float of_warp[warps];
  value = lane_sum(value);
  if (threadIdx.x % warp_threads == 0) of_warp[threadIdx.x / warp_threads] = value;
  __syncthreads();
  return lane_sum<warps>(of_warp[threadIdx.x % warps]);
}

/// Also copies the count of updates, which the next kernel both reads and raises.
__global__ void squares_kernel(sg::EarlyStart start, float* parts, std::int64_t* earlier_updates,
                               const float* grads, const std::int64_t* updates, std::int64_t size) {
  start.wait();
  if (blockIdx.x == 0 && threadIdx.x == 0) *earlier_updates = *updates;
  float sum = 0;
#pragma unroll 8
  for (std::int64_t at = first_element(blockIdx.x); at < size; at += gridDim.x * threads * 4) {
    const Four g = Four::load(grads + at);
    sum += g[0] * g[0] + g[1] * g[1] + g[2] * g[2] + g[3] * g[3];
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) parts[blockIdx.x] = sum;
}

/// Each block finishes the norm for itself, which costs less than a kernel in between.
__global__ void adamw_kernel(sg::EarlyStart start, float* weights, Bf16* rounded_weights,
                             float* mean, float* variance, std::int64_t* updates,
                             float* reported_norm, const float* grads, const float* parts,
                             const float* rate, const std::int64_t* earlier_updates,
                             unsigned part_count, std::int64_t size, std::int64_t undecayed,
                             float beta1, float beta2, float epsilon, float weight_decay,
                             float clip_norm) {
  const std::int64_t at = first_element(last_first(blockIdx.x, gridDim.x));
  const auto load = [&](const float* all) { return at < size ? Four::load(all + at) : Four{}; };
  Four w = load(weights);  // See Note [Early loads].
  Four m = load(mean);
  Four v = load(variance);
  start.wait();
  const Four g = load(grads);
  const std::int64_t count = *earlier_updates + 1;
  const float step_rate = *rate;

  float squares = 0;
#pragma unroll
  for (unsigned first = 0; first < most_parts; first += threads) {
    if (first + threadIdx.x < part_count) squares += parts[first + threadIdx.x];
  }
  const float norm = sqrtf(block_sum(squares));
  if (at == 0 && reported_norm != nullptr) *reported_norm = norm;
  if (at >= size || !isfinite(norm)) return;
  if (at == 0) *updates = count;

  const float step_size = step_rate / (1 - exp2f(static_cast<float>(count) * log2f(beta1)));
  const float unbias = rsqrtf(1 - exp2f(static_cast<float>(count) * log2f(beta2)));
  const float clip = clip_norm > 0 ? fminf(1, clip_norm / (norm + 1e-6F)) : 1;
  const float shrink = at < undecayed ? 1 : 1 - step_rate * weight_decay;
  for (int i = 0; i < 4; ++i) {
    const float grad = g[i] * clip;
    m[i] = beta1 * m[i] + (1 - beta1) * grad;
    v[i] = beta2 * v[i] + (1 - beta2) * grad * grad;
    w[i] = w[i] * shrink - step_size * __fdividef(m[i], sqrtf(v[i]) * unbias + epsilon);
  }
  w.store(weights + at);
  w.store(rounded_weights + at);
  m.store(mean + at);
  v.store(variance + at);
}

__global__ void add_to_first(float* grads, const float* value) { *grads += *value; }

}  // namespace

Squares sum_squares(sg::Queue& q, const std::vector<Floats>& grads,
                    const sg::Tensor<std::int64_t>& updates) {
  const auto parts_of = [](const Floats& range) {
    return std::min<unsigned>(blocks_for(range.size(), threads * 4), most_parts);
  };
  std::int64_t count = 0;
  for (const Floats& range : grads) count += parts_of(range);
  Squares squares{q.empty<float>({count}, "gradient squares"),
                  q.empty<std::int64_t>({1}, "earlier updates")};
  for (std::int64_t first = 0; const Floats& range : grads) {
    q.launch(squares_kernel, parts_of(range), threads,
             squares.parts.slice(first, first + parts_of(range)), squares.earlier_updates, range,
             updates, range.size());
    first += parts_of(range);
  }
  if (count > most_parts) squares.parts = sg::sum(q, squares.parts);
  return squares;
}

void adamw(sg::Queue& q, const OptimizerState& state, std::int64_t undecayed,
           const Squares& squares, const Recipe& recipe, const Floats& rate,
           const Floats& reported_norm) {
  const std::int64_t size = state.weights.size();
  q.launch(adamw_kernel, blocks_for(size, threads * 4), threads, state.weights,
           state.rounded_weights, state.mean, state.variance, state.updates, reported_norm,
           state.grads, squares.parts, rate, squares.earlier_updates, squares.parts.size(), size,
           undecayed, recipe.beta1, recipe.beta2, recipe.epsilon, recipe.weight_decay,
           recipe.clip_norm);
}

void spoil(sg::Queue& q, const Floats& grads, const Floats& value) {
  q.launch(add_to_first, 1, 1, grads, value);
}

}  // namespace train

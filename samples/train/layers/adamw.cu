// Clipping, AdamW and the bf16 copy of the weights, in one pass. Everything that changes from step
// to step is read from device memory, so the launch is the same every time. The kernels
// skip an update themselves, which is free, while Frame::run_if would add microseconds to each
// step.
#include "layers/common.cuh"

namespace train {
namespace {

using Four = Pack<4>;
constexpr int threads = 256;
constexpr float epsilon = 1e-8F;

__global__ void adamw_kernel(sg::EarlyStart start, float* weights, Bf16* rounded_weights,
                             float* mean, float* variance, const float* grads,
                             const float* grad_norm, const float* rate,
                             const std::int64_t* earlier_updates, std::int64_t size,
                             std::int64_t undecayed, float beta1, float beta2, float weight_decay,
                             float clip_norm) {
  start.wait();
  const std::int64_t at = (std::int64_t{blockIdx.x} * threads + threadIdx.x) * 4;
  if (at >= size || !isfinite(*grad_norm)) return;
  const Four g = Four::load(grads + at);
  Four w = Four::load(weights + at);
  Four m = Four::load(mean + at);
  Four v = Four::load(variance + at);

  const auto updates = static_cast<float>(*earlier_updates + 1);
  const float step_size = *rate / (1 - exp2f(updates * log2f(beta1)));
  const float unbias = rsqrtf(1 - exp2f(updates * log2f(beta2)));
  const float clip = fminf(1, clip_norm / (*grad_norm + 1e-6F));
  const float shrink = at < undecayed ? 1 : 1 - *rate * weight_decay;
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

__global__ void count_update(sg::EarlyStart start, std::int64_t* updates, const float* grad_norm,
                             float* reported_norm) {
  start.wait();
  if (isfinite(*grad_norm)) ++*updates;
  if (reported_norm != nullptr) *reported_norm = *grad_norm;
}

__global__ void add_to_first(float* grads, const float* value) { *grads += *value; }

}  // namespace

void adamw(sg::Queue& q, const OptimizerState& state, std::int64_t undecayed, const Recipe& recipe,
           const Floats& rate, const Floats& reported_norm) {
  const Floats norm = sg::norm(q, state.grads);
  const std::int64_t size = state.weights.size();
  q.launch(adamw_kernel, blocks_for(size, threads * 4), threads, state.weights,
           state.rounded_weights, state.mean, state.variance, state.grads, norm, rate,
           state.updates, size, undecayed, recipe.beta1, recipe.beta2, recipe.weight_decay,
           recipe.clip_norm);
  q.launch(count_update, 1, 1, state.updates, norm, reported_norm);
}

void spoil(sg::Queue& q, const Floats& grads, const Floats& value) {
  q.launch(add_to_first, 1, 1, grads, value);
}

}  // namespace train

// The largest of `logit + temperature * Gumbel noise` is a draw from the softmax.
#include <cub/block/block_reduce.cuh>

#include "layers/common.cuh"
#include "layers/sampler.hpp"

namespace train {
namespace {

constexpr int threads = 256;

struct Candidate {
  float score;
  int id;
};

/// Grows with the logit, and is below `vocabulary << 16`. Equal logits are common in bf16, so the
/// id makes each standing unique, and a cut keeps exactly as many ids as were asked for.
__device__ std::int64_t standing_of(float logit, int id, int vocabulary) {
  const unsigned bits = logit == 0 ? 0 : __float_as_uint(logit) >> 16U;  // -0 equals 0.
  const unsigned ordered = bits < 0x8000U ? bits + 0x8000U : 0xffffU - bits;
  return std::int64_t{ordered} * vocabulary + (vocabulary - 1 - id);
}

/// The standing of the `top_k`th likeliest id, by bisection. The whole block must call it.
__device__ std::int64_t lowest_standing(const Bf16* row, int vocabulary, int top_k) {
  using Sum = cub::BlockReduce<int, threads>;
  __shared__ Sum::TempStorage storage;
  __shared__ int total;
  // At least `top_k` ids stand at `low` or above, and fewer at `high`.
  std::int64_t low = 0;
  std::int64_t high = std::int64_t{vocabulary} << 16U;
  while (high - low > 1) {
    const std::int64_t middle = (low + high) / 2;
    int count = 0;
    for (int id = threadIdx.x; id < vocabulary; id += threads) {
      count += standing_of(static_cast<float>(row[id]), id, vocabulary) >= middle ? 1 : 0;
    }
    count = Sum{storage}.Sum(count);
    if (threadIdx.x == 0) total = count;
    __syncthreads();
    (total >= top_k ? low : high) = middle;
    __syncthreads();
  }
  return low;
}

__global__ void sample_kernel(int* result, const Bf16* logits, const int* position, int columns,
                              int vocabulary, int top_k, float temperature, sg::Random random) {
  const auto better = [](const Candidate& a, const Candidate& b) {
    return b.score > a.score || (b.score == a.score && b.id < a.id) ? b : a;
  };
  const Bf16* row = logits + static_cast<std::size_t>(*position) * columns;
  const bool cuts = top_k > 0 && top_k < vocabulary;
  const std::int64_t lowest = cuts ? lowest_standing(row, vocabulary, top_k) : 0;
  Candidate best{-INFINITY, 0};
  for (int id = threadIdx.x; id < vocabulary; id += threads) {
    const auto logit = static_cast<float>(row[id]);
    if (standing_of(logit, id, vocabulary) < lowest) continue;
    const float noise = -logf(-logf(fmaxf(sg::random_uniform(random, id).x, 0x1p-25F)));
    best = better(best, {logit + temperature * noise, id});
  }
  using Reduce = cub::BlockReduce<Candidate, threads>;
  __shared__ Reduce::TempStorage shared;
  best = Reduce{shared}.Reduce(best, better);
  if (threadIdx.x == 0) *result = best.id;
}

}  // namespace

void sample(sg::Queue& q, const Halves& logits, const Ids& position, const Sampling& sampling,
            sg::Random random, const Ids& result) {
  q.launch(sample_kernel, 1, threads, result, logits, position, logits.shape()[1],
           sampling.vocabulary, sampling.top_k, sampling.temperature, random);
}

}  // namespace train

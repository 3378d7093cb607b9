// The largest of `logit + temperature * Gumbel noise` is a draw from the softmax.
#include <cub/block/block_reduce.cuh>

#include "layers/common.cuh"

namespace train {
namespace {

constexpr int threads = 256;

struct Candidate {
  float score;
  int id;
};

__global__ void sample_kernel(int* result, const Bf16* logits, const int* position, int columns,
                              int vocabulary, float temperature, sg::Random random) {
  const auto better = [](const Candidate& a, const Candidate& b) {
    return b.score > a.score ? b : a;
  };
  const Bf16* row = logits + static_cast<std::size_t>(*position) * columns;
  Candidate best{-INFINITY, 0};
  for (int id = threadIdx.x; id < vocabulary; id += threads) {
    const float noise = -logf(-logf(fmaxf(sg::random_uniform(random, id).x, 0x1p-25F)));
    best = better(best, {static_cast<float>(row[id]) + temperature * noise, id});
  }
  using Reduce = cub::BlockReduce<Candidate, threads>;
  __shared__ Reduce::TempStorage shared;
  best = Reduce{shared}.Reduce(best, better);
  if (threadIdx.x == 0) *result = best.id;
}

}  // namespace

void sample(sg::Queue& q, const Halves& logits, const Ids& position, int vocabulary,
            float temperature, sg::Random random, const Ids& result) {
  q.launch(sample_kernel, 1, threads, result, logits, position, logits.shape()[1], vocabulary,
           temperature, random);
}

}  // namespace train

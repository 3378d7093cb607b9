// Gives the GPU's memory back between rounds, as a reinforcement-learning loop does for generation.
#include <cstdio>
#include <stepgraph/stepgraph.hpp>

#include "sample_main.hpp"

namespace sg = stepgraph;

__global__ void add(float* weights, const float* grads) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  weights[i] += grads[i];
}

void train() {
  constexpr int size = 1 << 24;
  sg::Context gpu;
  auto weights = gpu.zeros<float>({size}, {"weights", "model"});
  auto grads = gpu.empty<float>({size}, {"grads", "scratch"});
  sg::Step step{gpu, [&](sg::Frame& f) {
                  sg::fill(f, grads, 1);
                  f.launch(add, size / 256, 256, weights, grads);
                }};

  for (int round = 0; round < 10; ++round) {
    for (int i = 0; i < 10; ++i) step.run();
    gpu.pause("model");                        // Kept in host memory.
    gpu.pause("scratch", sg::Contents::drop);  // Not worth a copy.
    std::printf("paused: %zu MiB still mapped\n", gpu.memory().reserved_bytes >> 20U);
    gpu.resume("model");
    gpu.resume("scratch");
    gpu.declare_rewritten(grads);  // The step writes them before it reads them.
  }
  std::printf("after 100 steps and 10 pauses: %g\n", gpu.download(weights[0])[0]);
}

int main(int argc, char** argv) {
  return sample_main(argc, argv, "Pauses and resumes memory under one graph.", train);
}

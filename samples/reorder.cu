// Work that is written as one sequence, and replays as branches.
#include <cstdio>
#include <stepgraph/stepgraph.hpp>

#include "sample_main.hpp"

namespace sg = stepgraph;

__global__ void descend(sg::EarlyStart start, float* weights, const float* grads) {
  start.wait();
  weights[threadIdx.x] -= 0.1F * grads[threadIdx.x];
}

void train() {
  sg::Context gpu;
  auto layers = gpu.zeros<float>({8, 256}, "layers");
  sg::StepOptions options;
  options.reordering.enabled = true;
  const auto body = [&](sg::Frame& f) {
    f.section("update");
    for (int i = 0; i < 8; ++i) {
      const auto grads = f.full<float>({256}, 1);
      f.launch(descend, 1, 256, layers[i], grads);  // Writes one row, and reads its own gradient.
    }
  };
  sg::Step step{gpu, body, options};

  for (int i = 0; i < 10; ++i) step.run();
  step.verify();
  std::printf("%zu nodes, at most %zu in a row\n", step.stats().nodes, step.stats().longest_chain);
  std::puts(step.profile().text().c_str());

  for (int i = 0; i < 40; ++i) step.run();
  gpu.synchronize();
  const sg::StepStats stats = step.stats();
  std::printf("%.1f us reordered and %.1f us as a chain; kept the %s\n",
              1e6 * stats.reordered_seconds, 1e6 * stats.chain_seconds,
              stats.kept == sg::GraphOrder::chain ? "chain" : "reordered graph");
}

int main(int argc, char** argv) {
  return sample_main(argc, argv, "Lets independent kernels run side by side.", train);
}

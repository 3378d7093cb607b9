// Skips an update whose gradient is not finite, with no wait on the host.
#include <cmath>
#include <cstdio>
#include <stepgraph/stepgraph.hpp>

#include "sample_main.hpp"

namespace sg = stepgraph;

__global__ void descend(float* weight, const float* grad) { *weight -= *grad; }
__global__ void count(int* skipped) { ++*skipped; }

void train() {
  sg::Context gpu;
  auto weight = gpu.zeros<float>({1}, "weight");
  auto skipped = gpu.zeros<int>({1}, "skipped");
  sg::Input<float> grad{gpu, {1}};
  sg::Step step{gpu, [&](sg::Frame& f) {
                  f.run_if(
                      sg::all_finite(f, grad.tensor()),
                      [&] { f.launch(descend, 1, 1, weight, grad); },
                      [&] { f.launch(count, 1, 1, skipped); });
                }};

  for (int i = 0; i < 100; ++i) {
    grad.set({i == 50 ? NAN : -1.F});
    step.run();
  }
  std::printf("weight %g, skipped %d\n", gpu.download(weight)[0], gpu.download(skipped)[0]);
}

int main(int argc, char** argv) {
  return sample_main(argc, argv, "Branches on the device, inside the graph.", train);
}

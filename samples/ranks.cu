// Data-parallel descent, with the all-reduce inside the graph. Start it under torchrun, mpirun or
// srun, or alone.
#include <cstdio>
#include <stepgraph/ranks.hpp>
#include <stepgraph/stepgraph.hpp>

#include "sample_main.hpp"

namespace sg = stepgraph;

__global__ void differentiate(float* grad, const float* w, float target) { *grad = *w - target; }
__global__ void descend(float* w, const float* grad) { *w -= 0.5F * *grad; }

void train() {
  const sg::World world = sg::World::from_environment();
  sg::Context gpu{world.device()};
  sg::Communicator ranks{gpu, world};
  auto w = gpu.zeros<float>({1}, "w");
  sg::Step step{gpu, [&](sg::Frame& f) {
                  auto grad = f.empty<float>({1});
                  f.launch(differentiate, 1, 1, grad, w, static_cast<float>(world.rank + 1));
                  ranks.all_reduce(f, grad, sg::Reduce::mean);
                  f.launch(descend, 1, 1, w, grad);
                }};

  for (int i = 0; i < 20; ++i) step.run();
  std::printf("rank %d of %d: w = %.2f\n", world.rank, world.size, gpu.download(w)[0]);
}

int main(int argc, char** argv) {
  return sample_main(argc, argv, "Averages a gradient over all ranks.", train);
}

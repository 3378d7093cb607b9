// Stage 2 of docs/tutorial-cpp.md: slow.cu under a Step, which refuses the one hazard that is left.
#include <stepgraph/stepgraph.hpp>

#include "../sample_main.hpp"
#include "regression.cuh"

namespace sg = stepgraph;

__global__ void descend(float* weights, const float* grads, float rate) {
  weights[threadIdx.x] -= rate * grads[threadIdx.x];
}

void train() {
  const auto batches = make_batches();
  sg::Context gpu;
  auto weights = gpu.zeros<float>({features}, "weights");
  sg::Input<float> batch{gpu, {batch_size}};
  sg::Output<float> loss{gpu};
  float rate = 0;

  const auto body = [&](sg::Frame& f) {
    auto errors = f.empty<float>({rows});
    auto grads = f.empty<float>({features});
    f.launch(predict, 1, rows, errors, weights, batch);
    f.launch(mean_square, 1, 1, loss, errors);
    f.launch(gradient, 1, features, grads, errors, batch);
    f.launch(descend, 1, features, weights, grads, rate);
  };
  sg::Step step{gpu, body};

  Clock::time_point began;
  for (int i = 0; i < steps; ++i) {
    if (i == untimed) {
      gpu.synchronize();
      began = Clock::now();
    }
    batch.set(batches[i]);
    rate = rate_at(i);
    step.run();
  }
  print_result(loss.latest().value, began);
}

int main(int argc, char** argv) {
  return sample_main(argc, argv, "Shows a Step refusing a rate that a replay would freeze.", train);
}

// A step whose middle is decided on the host. The work before and after it still replays.
#include <cstdio>
#include <stepgraph/stepgraph.hpp>

#include "sample_main.hpp"

namespace sg = stepgraph;

__global__ void descend(float* weights, const float* rate) { weights[threadIdx.x] *= 1 - *rate; }

void train() {
  sg::Context gpu;
  auto weights = gpu.full<float>({16}, 64, "weights");
  sg::Value<float> rate{gpu};

  const sg::Break choose_rate{[&](const sg::Break::Arguments& given) {
    const float norm = gpu.download(given.tensor<float>(0))[0];
    if (norm <= 1) return sg::Flow::skip_rest;
    rate.set(0.5F);
    return sg::Flow::proceed;
  }};
  sg::Step step{gpu, [&](sg::Frame& f) {
                  f.run_eagerly(choose_rate, {sg::norm(f, weights)});
                  f.launch(descend, 1, 16, weights, rate);
                }};

  for (int i = 0; i < 20; ++i) step.run();
  std::printf("%zu segments; weight %g\n", step.stats().segments, gpu.download(weights)[0]);
}

int main(int argc, char** argv) {
  return sample_main(argc, argv, "Runs host code between two graph segments.", train);
}

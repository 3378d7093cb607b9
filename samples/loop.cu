// The smallest useful loop: it fits y = w x, one graph launch for each step.
#include <cstdio>
#include <stepgraph/stepgraph.hpp>

#include "sample_main.hpp"

namespace sg = stepgraph;

__global__ void descend(float* w, float* loss, const float* pair, const float* rate) {
  const float error = *w * pair[0] - pair[1];
  *loss = error * error;
  *w -= *rate * 2 * error * pair[0];
}

void train() {
  sg::Context gpu;                      // A device, a stream and a pool.
  auto w = gpu.zeros<float>({1}, "w");  // Lives across steps.
  sg::Input<float> pair{gpu, {2}};      // New at every step.
  sg::Value<float> rate{gpu};           // A host scalar that changes.
  sg::Output<float> loss{gpu};          // Comes back without a wait.

  sg::Step step{gpu, [&](sg::Frame& f) { f.launch(descend, 1, 1, w, loss, pair, rate); }};

  for (int i = 0; i < 1000; ++i) {
    const float x = 0.1F * static_cast<float>(i % 10);
    pair.set({x, 3 * x});
    rate.set(0.1F / (1 + 0.001F * static_cast<float>(i)));
    step.run();
    for (auto [at, value] : loss.drain()) {
      if (at % 200 == 1) std::printf("step %ld: loss %g\n", at, value);
    }
  }
  std::printf("w = %.2f\n", gpu.download(w)[0]);
}

int main(int argc, char** argv) { return sample_main(argc, argv, "Fits y = w x.", train); }

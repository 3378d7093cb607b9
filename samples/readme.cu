#include <cstdio>
#include <stepgraph/stepgraph.hpp>

__global__ void descend(float* w, const float* rate) { *w -= *rate * 2 * (*w - 3); }

int main() try {
  stepgraph::Context gpu;             // A device, a stream and a memory pool.
  auto w = gpu.zeros<float>({1});     // A tensor that lives across steps.
  stepgraph::Value<float> rate{gpu};  // A number that the host changes.
  stepgraph::Step step{gpu, [&](stepgraph::Frame& f) { f.launch(descend, 1, 1, w, rate); }};
  for (int i = 0; i < 200; ++i) {
    rate.set(10 / static_cast<float>(100 + i));
    step.run();
  }
  std::printf("w = %.2f after %ld graph replays\n", gpu.download(w)[0], step.stats().replays);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

// Sequences of many lengths, rounded up to a few buckets, with a graph for each bucket.
#include <cstdio>
#include <stepgraph/stepgraph.hpp>
#include <vector>

#include "sample_main.hpp"

namespace sg = stepgraph;

void train() {
  sg::Context gpu;
  sg::Input<float> tokens{gpu, {256}};  // Room for the longest.
  sg::Output<float> total{gpu};
  sg::Step step{gpu, [&](sg::Frame& f) {
                  const auto used = tokens.tensor().slice(0, f.key()[0]);
                  sg::copy(f, total.tensor(), sg::sum(f, used));
                }};

  for (int i = 0; i < 100; ++i) {
    const int length = 1 + i * 37 % 256;
    tokens.set_padded(std::vector<float>(length, 1));
    step.run(sg::Key{(length + 63) / 64 * 64});
  }
  std::printf("%zu graphs; the last length was %g\n", step.stats().variants, total.latest().value);
}

int main(int argc, char** argv) {
  return sample_main(argc, argv, "Keeps one graph for each length bucket.", train);
}

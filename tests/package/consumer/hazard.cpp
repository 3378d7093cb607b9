// Prints the error for a step that waits, which must give this file and line.
#include <cstdio>
#include <stepgraph/stepgraph.hpp>

int main() try {
  stepgraph::Context gpu;
  stepgraph::Step step{gpu, [](stepgraph::Frame& f) {
                         f.zeros<int>({1});
                         cudaStreamSynchronize(f.stream());
                         f.zeros<int>({1});
                       }};
  for (int i = 0; i < 5; ++i) step.run();
} catch (const std::exception& error) {
  std::puts(error.what());
}

// A kernel that stalls in one iteration, and the error that says where.
#include <cstdio>
#include <stepgraph/stepgraph.hpp>

#include "sample_main.hpp"

namespace sg = stepgraph;

__global__ void stall_once(const std::int64_t* iteration) {
  for (int ms = 0; *iteration == 7 && ms < 2500; ++ms) __nanosleep(1'000'000);
}

void train() {
  sg::ContextOptions options;
  options.deadline = sg::Seconds{1};
  sg::Context gpu{options};
  sg::Step step{gpu, [&](sg::Frame& f) {
                  f.section("forward");
                  f.zeros<float>({1024});
                  f.section("backward");
                  f.launch(stall_once, 1, 1, f.iteration());
                }};
  try {
    for (int i = 0; i < 10; ++i) step.run();
    gpu.synchronize();
  } catch (const sg::DeadlineError& error) {
    std::puts(error.what());
  }
}

int main(int argc, char** argv) {
  return sample_main(argc, argv, "Reports a stalled kernel by its section.", train);
}

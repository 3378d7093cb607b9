// The entry point of tests that need a GPU: without one they are skipped, never passed.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "support/runner.hpp"

int main(int argc, char** argv) {
  constexpr int skipped = 77;
  const bool only_asks = std::any_of(argv, argv + argc, [](std::string_view word) {
    return word.starts_with("--list") || word == "--help";
  });
  int devices = 0;
  if (only_asks || (cudaGetDeviceCount(&devices) == cudaSuccess && devices > 0)) {
    return run_cases(argc, argv);
  }
  const char* required = std::getenv("STEPGRAPH_REQUIRE_GPU");
  const bool fails = required != nullptr && std::string_view{required} == "1";
  std::puts(fails ? "failed: no GPU, and STEPGRAPH_REQUIRE_GPU=1" : "skipped: no GPU");
  return fails ? 1 : skipped;
}

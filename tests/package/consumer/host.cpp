// Uses stepgraph from a file that nvcc never sees.
#ifdef OWN_FMT
#include <fmt/format.h>
#endif

#include <cstdio>
#include <stepgraph/ranks.hpp>
#include <stepgraph/stepgraph.hpp>

int main() try {
#ifdef OWN_FMT
  fmt::print("own fmt {}\n", 1.5);
#endif
  std::printf("key %s of %d rank\n", stepgraph::Key{8, 128}.text().c_str(),
              stepgraph::World::from_environment().size);
  stepgraph::Context gpu;
  const auto values = gpu.zeros<int>({4});
  stepgraph::Step step{gpu, [&](stepgraph::Frame& f) { stepgraph::iota(f, values); }};
  for (int i = 0; i < 5; ++i) step.run();
  std::printf("last value %d\n", gpu.download(values).back());
} catch (const std::exception& error) {
  std::puts(error.what());
}

#include <thrust/execution_policy.h>
#include <thrust/sort.h>

#include <numeric>

#include "library/kernels.hpp"
#include "support/catch.hpp"

TEST_CASE("thrust::sort works inside a step with scratch from the pool") {
  constexpr int size = 100'000;
  sg::Context gpu;
  const auto values = gpu.empty<int>({size});
  sg::Step step{gpu, [&](sg::Frame& f) {
                  sg::iota(f, values, size, -1);
                  sg::Allocator scratch{f};
                  thrust::sort(thrust::cuda::par_nosync(scratch).on(f.stream()), values.data(),
                               values.data() + size);
                }};
  run(step, 6);
  std::vector<int> wanted(size);
  std::iota(wanted.begin(), wanted.end(), 1);
  CHECK((gpu.download(values) == wanted));
  CHECK(step.stats().replays == 3);
  CHECK(step.stats().arena_bytes >= values.bytes());
}

#include <malloc.h>

#include "ranks/channel.hpp"
#include "ranks/grid.hpp"

namespace {

struct Usage {
  static std::int64_t count_entries(const char* folder) {
    return std::distance(std::filesystem::directory_iterator{folder}, {});
  }

  std::int64_t descriptors = count_entries("/proc/self/fd");
  std::int64_t threads = count_entries("/proc/self/task");
  std::int64_t on_device = -static_cast<std::int64_t>(free_device_bytes());
  std::int64_t on_host = resident_host_bytes();
  std::int64_t allocated = static_cast<std::int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd);
};

/// The ranks share the GPU, so all of them stand still while each measures.
Usage measure_together(sg::ranks::Channel& barrier) {
  barrier.gather("");
  std::this_thread::sleep_for(sg::Seconds{0.3});  // For threads that have been let go to end.
  malloc_trim(0);
  const Usage usage;
  barrier.gather("");
  return usage;
}

}  // namespace

// Validation is off, because CUPTI leaks whenever it is ended. watcher_test.cpp covers that.
TEST_CASE("rank: cycles", "[.rank]") {
  // Freed memory would stay resident in the arenas of threads, which malloc_trim does not shrink.
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_MMAP_THRESHOLD, 128 * 1024);
  sg::ranks::Channel barrier{sg::World::from_environment(), sg::Seconds{60}};
  sg::Context gpu;
  const auto totals = gpu.zeros<float>({3});
  const auto cycle = [&] {
    Grid grid{gpu};
    sg::fill(gpu, totals, 0);
    sg::Step step{gpu, [&](sg::Frame& f) { sum_over_grid(f, grid, totals); },
                  unchecked(sg::Mode::replay, 3)};
    run(step, 5);
    REQUIRE(step.stats().replays == 2);
    REQUIRE(gpu.download(totals) == grid_totals(grid, 5));
  };
  for (int i = 0; i < 2; ++i) cycle();  // CUDA and NCCL keep some of what they first take.
  const Usage before = measure_together(barrier);
  for (int i = 0; i < 20; ++i) cycle();
  const Usage after = measure_together(barrier);
  fmt::print(stderr,
             "growth: {} descriptors, {} threads, {} KiB on the device, {} KiB on the host, "
             "{} KiB from malloc\n",
             after.descriptors - before.descriptors, after.threads - before.threads,
             (after.on_device - before.on_device) / 1024, (after.on_host - before.on_host) / 1024,
             (after.allocated - before.allocated) / 1024);
  CHECK(after.descriptors <= before.descriptors);
  CHECK(after.threads <= before.threads);
  // The driver counts in pages of 2 MiB, for each of the four ranks.
  CHECK(after.on_device - before.on_device <= 8 * mebibyte);
  CHECK(after.on_host - before.on_host <= 8 * mebibyte);
}
TEST_CASE("twenty cycles of create and capture and replay and destroy leak nothing", "[alone]") {
  const std::vector<Outcome> outcomes = run_ranks_of("rank: cycles", 4, 300);
  WARN(outcomes[0].output);
  check_passed(outcomes);
}

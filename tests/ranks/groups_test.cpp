#include <malloc.h>

#include <csignal>
#include <memory>

#include "ranks/channel.hpp"
#include "ranks/rig.hpp"

namespace {

/// Rank `2 * r + c` of four is in row `r` and column `c`. Columns count from the bottom.
struct Grid {
  explicit Grid(sg::Context& gpu) {
    const sg::World world = sg::World::from_environment();
    rank = world.rank;
    all = std::make_unique<sg::Communicator>(gpu, world, sg::Seconds{60});
    row = std::make_unique<sg::Communicator>(*all, std::vector{rank / 2 * 2, rank / 2 * 2 + 1});
    column = std::make_unique<sg::Communicator>(*all, std::vector{rank % 2 + 2, rank % 2});
  }

  float own() const { return static_cast<float>(rank + 1); }
  float row_sum() const { return rank < 2 ? 3.F : 7.F; }
  float column_sum() const { return rank % 2 == 0 ? 4.F : 6.F; }

  int rank = 0;
  std::unique_ptr<sg::Communicator> all;
  std::unique_ptr<sg::Communicator> row;
  std::unique_ptr<sg::Communicator> column;
};

/// Adds the sums over the row and over the column to `totals`. The second is sharded, in place.
void sum_over_grid(sg::Frame& f, Grid& grid, const sg::Tensor<float>& totals, int count = 1) {
  const auto across = f.full<float>({2}, grid.own());
  const auto down = f.full<float>({2}, grid.own());
  const auto shard = down.slice(grid.column->rank(), grid.column->rank() + 1);
  sg::Overlap overlap = grid.column->overlap(f);
  overlap.reduce_scatter(shard, down);
  grid.row->all_reduce(f, across.slice(0, count));
  overlap.join();
  grid.column->all_gather(f, down, shard);
  f.launch(kernel::add_scaled, 1, 1, totals.slice(0, 1), across, nullptr);
  f.launch(kernel::add_scaled, 1, 2, totals.slice(1, 3), down, nullptr);
}

std::vector<float> grid_totals(const Grid& grid, float iterations) {
  return {iterations * grid.row_sum(), iterations * grid.column_sum(),
          iterations * grid.column_sum()};
}

void replay_grid(sg::Context& gpu, Grid& grid) {
  const auto totals = gpu.zeros<float>({3});
  int count = 1;
  sg::Step step{gpu, [&](sg::Frame& f) { sum_over_grid(f, grid, totals, count); }, strictly()};
  run(step, 6);
  step.audit();
  CHECK(step.stats().replays == 3);
  CHECK(gpu.download(totals) == grid_totals(grid, 6));

  // Rank 0 shares no group with rank 3, and must hear of its drift all the same.
  if (grid.rank == 3) count = 2;
  const auto error = thrown<sg::Error>([&] { step.audit(); });
  CHECK_THAT(error.what(), mentions("has drifted") && mentions(grid.rank == 3 ? "" : "rank 3"));
  count = 1;
  step.audit();
  step.run();
  CHECK(gpu.download(totals) == grid_totals(grid, 7));
}

void pass_around_ring(sg::Context& gpu, Grid& grid) {
  const auto token = gpu.zeros<float>({1});
  const auto handed = gpu.zeros<float>({1});
  sg::fill(gpu, token, grid.own());
  int count = 1;
  sg::Step step{gpu,
                [&](sg::Frame& f) {
                  const auto next = f.empty<float>({1});
                  grid.all->send_receive(f, token, (grid.rank + 1) % 4, next, (grid.rank + 3) % 4);
                  sg::copy(f, token, next);
                  if (grid.row->rank() == 0) {
                    grid.row->send(f, f.full<float>({2}, grid.own()).slice(0, count), 1);
                  } else {
                    grid.row->receive(f, handed, 0);
                  }
                },
                strictly()};
  run(step, 7);
  step.audit();
  CHECK(step.stats().replays == 4);
  CHECK(scalar(gpu, token) == static_cast<float>((grid.rank + 1) % 4 + 1));
  CHECK(scalar(gpu, handed) == (grid.rank % 2 == 0 ? 0 : grid.own() - 1));
  if (grid.rank == 2) count = 2;
  CHECK_THROWS_WITH(step.audit(), mentions("argument 2 of send"));
}

void divide_further(sg::Context& gpu, Grid& grid) {
  CHECK(grid.column->rank() == 1 - grid.rank / 2);
  CHECK(grid.column->gather(std::to_string(grid.rank)) ==
        std::vector{std::to_string(grid.rank % 2 + 2), std::to_string(grid.rank % 2)});
  const std::vector<int> wrong = grid.rank == 3 ? std::vector{3} : std::vector{0, 1, 2, 3};
  CHECK_THROWS_WITH(sg::Communicator(*grid.all, wrong), mentions("but rank 3 lists {3}"));

  sg::Communicator alone{*grid.row, {grid.row->rank()}};
  sg::Communicator reversed{*grid.row, {1, 0}};
  const auto value = gpu.zeros<float>({1});
  sg::fill(gpu, value, grid.own());
  alone.all_reduce(gpu, value);
  reversed.broadcast(gpu, value, 0);
  CHECK(scalar(gpu, value) == (grid.rank < 2 ? 2 : 4));
}

struct Usage {
  static std::int64_t count_entries(const char* folder) {
    return std::distance(std::filesystem::directory_iterator{folder}, {});
  }

  std::int64_t descriptors = count_entries("/proc/self/fd");
  std::int64_t threads = count_entries("/proc/self/task");
  std::int64_t free_on_device = free_device_bytes();
  std::int64_t on_host = resident_host_bytes();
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

TEST_CASE("rank: grid", "[.rank]") {
  sg::Context gpu;
  Grid grid{gpu};
  replay_grid(gpu, grid);
  pass_around_ring(gpu, grid);
  divide_further(gpu, grid);

  const auto totals = gpu.zeros<float>({3});
  sg::Step step{gpu, [&](sg::Frame& f) { sum_over_grid(f, grid, totals); }, strictly()};
  grid.all.reset();
  run(step, 5);
  // The ranks of each group end their two groups in opposite orders.
  (grid.rank == 0 || grid.rank == 3 ? grid.row : grid.column).reset();
  CHECK_THROWS_WITH(step.run(), mentions("a Communicator that is gone"));
  CHECK(gpu.download(totals) == grid_totals(grid, 5));
}
TEST_CASE("four ranks replay a grid of sub-groups and a ring") { check_all_pass("rank: grid", 4); }

TEST_CASE("rank: one of a grid is killed", "[.rank]") {
  sg::Context gpu;
  Grid grid{gpu};
  const auto totals = gpu.zeros<float>({3});
  sg::Step step{gpu, [&](sg::Frame& f) { sum_over_grid(f, grid, totals); }};
  run(step, 5);
  gpu.synchronize();
  grid.all->gather("");
  if (grid.rank == 3) {
    std::this_thread::sleep_for(sg::Seconds{0.2});
    std::raise(SIGKILL);
  }
  CHECK_THAT(thrown<sg::RankError>([&] { run(step, 1000); }).what(), mentions("rank 3 is gone"));
  grid.row.reset();
  CHECK_THROWS_AS(gpu.download(totals), sg::RankError);
}
TEST_CASE("killing one rank of a grid ends all the others") {
  const std::vector<Outcome> outcomes = run_ranks_of("rank: one of a grid is killed", 4);
  for (int rank = 0; rank < 4; ++rank) {
    INFO("rank " << rank << ": " << outcomes[rank].output);
    CHECK((outcomes[rank].exit_code == 0) == (rank != 3));
  }
}

TEST_CASE("rank: cycles", "[.rank]") {
  constexpr int settling = 2;  // CUDA, CUPTI and NCCL keep some of what they first take.
  constexpr int cycles = 20;
  sg::ranks::Channel barrier{sg::World::from_environment(), sg::Seconds{60}};
  sg::Context gpu;
  const auto totals = gpu.zeros<float>({3});
  const auto began = std::chrono::steady_clock::now();
  const auto cycle = [&] {
    Grid grid{gpu};
    sg::fill(gpu, totals, 0);
    sg::Step step{gpu, [&](sg::Frame& f) { sum_over_grid(f, grid, totals); }, strictly()};
    run(step, 5);
    REQUIRE(step.stats().replays == 2);
    REQUIRE(gpu.download(totals) == grid_totals(grid, 5));
  };
  for (int i = 0; i < settling; ++i) cycle();
  const Usage before = measure_together(barrier);
  Usage after = before;
  for (int done = 1; done <= cycles; ++done) {
    cycle();
    if (done % 5 != 0) continue;
    after = measure_together(barrier);
    fmt::print(stderr,
               "growth in {} cycles ({:.0f} s): {} descriptors, {} threads, {} KiB on the device, "
               "{} KiB on the host\n",
               done, sg::Seconds{std::chrono::steady_clock::now() - began}.count(),
               after.descriptors - before.descriptors, after.threads - before.threads,
               (before.free_on_device - after.free_on_device) / 1024,
               (after.on_host - before.on_host) / 1024);
  }
  CHECK(after.descriptors <= before.descriptors);
  CHECK(after.threads <= before.threads);
  // The buffers of one NCCL connection are larger than either, and a cycle has several.
  CHECK(before.free_on_device - after.free_on_device <= 8 * mebibyte);
  CHECK(after.on_host - before.on_host <= 32 * mebibyte);
}
TEST_CASE("twenty cycles of create and capture and replay and destroy leak nothing", "[alone]") {
  const std::vector<Outcome> outcomes = run_ranks_of("rank: cycles", 4, 300);
  WARN(outcomes[0].output);
  check_passed(outcomes);
}

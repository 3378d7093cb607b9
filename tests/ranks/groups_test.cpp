#include <csignal>

#include "ranks/grid.hpp"

namespace {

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

// Four ranks as two rows and two columns, and a step that uses both.
#pragma once

#include <memory>

#include "ranks/rig.hpp"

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
inline void sum_over_grid(sg::Frame& f, Grid& grid, const sg::Tensor<float>& totals,
                          int count = 1) {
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

inline std::vector<float> grid_totals(const Grid& grid, float iterations) {
  return {iterations * grid.row_sum(), iterations * grid.column_sum(),
          iterations * grid.column_sum()};
}

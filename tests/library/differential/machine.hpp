// Carries a Program out in a step's body.
#pragma once

#include "library/differential/program.hpp"

namespace differential {

/// What the steps of one seed share.
struct Machine {
  Machine();

  void run_body(sg::Frame& frame, const Program& program);

  sg::Context gpu{with_allocator("page_size_mb:2")};
  std::vector<sg::Tensor<int>> lasting;
  sg::Input<int> batch{gpu, {fixed_size}};
  sg::Value<int> scalar{gpu};
  std::vector<sg::Output<int[]>> outputs;
  std::vector<sg::Break> breaks;
  std::array<ForeignStream, most_depth + 1> foreign;
};

}  // namespace differential

// Ways to run the same kernels.
#pragma once

#include <functional>
#include <stepgraph/stepgraph.hpp>
#include <vector>

namespace bench {

/// Kernels of 4,096 elements, written as one sequence that visits the tensors in turn. Each also
/// reads a small batch and a scalar, and the last writes a result.
struct Workload {
  int kernels;
  int tensors;
};

struct Contender {
  const char* name;
  std::function<void()> iterate;
  stepgraph::Tensor<int> state;  ///< The same for all, after equally many iterations.
  /// Of the iteration that captures, checks and instantiates.
  double capture_seconds = 0;
};

/// Eager launches, a bare graph, and stepgraph without and with early starts. Only stepgraph sends
/// the batch, the scalar and the result at each step. All have run four iterations.
std::vector<Contender> make_contenders(stepgraph::Context& gpu, const Workload& workload);

}  // namespace bench

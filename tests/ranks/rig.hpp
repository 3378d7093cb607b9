// A case tagged [.rank] is hidden, and is what each of two processes runs.
#pragma once

#include <stepgraph/ranks.hpp>

#include "library/kernels.hpp"
#include "library/thrown.hpp"
#include "support/ranks.hpp"

/// Runs the hidden case `name` as two ranks.
inline std::array<Outcome, 2> run_ranks_of(const std::string& name) {
  return run_two_ranks(
      fmt::format("'{}' '{}'", std::filesystem::read_symlink("/proc/self/exe").string(), name));
}

inline void check_both_pass(const std::string& name) {
  for (const Outcome& outcome : run_ranks_of(name)) {
    INFO(outcome.output);
    CHECK(outcome.exit_code == 0);
    CHECK_THAT(outcome.output, mentions("All tests passed"));
  }
}

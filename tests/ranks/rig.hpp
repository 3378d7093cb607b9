// A case tagged [.rank] is hidden, and is what each of several processes runs.
#pragma once

#include <stepgraph/ranks.hpp>

#include "library/kernels.hpp"
#include "library/thrown.hpp"
#include "support/ranks.hpp"

/// Runs the hidden case `name` as `size` ranks.
inline std::vector<Outcome> run_ranks_of(const std::string& name, int size, int seconds = 90) {
  return run_ranks(fmt::format("{} '{}'", this_program(), name), size, seconds);
}

inline void check_passed(const std::vector<Outcome>& outcomes) {
  for (std::size_t rank = 0; rank < outcomes.size(); ++rank) {
    INFO("rank " << rank << ": " << outcomes[rank].output);
    CHECK(outcomes[rank].exit_code == 0);
    CHECK_THAT(outcomes[rank].output, mentions("All tests passed"));
  }
}

inline void check_all_pass(const std::string& name, int size) {
  check_passed(run_ranks_of(name, size));
}

inline void check_both_pass(const std::string& name) { check_passed(run_ranks_of(name, 2, 60)); }

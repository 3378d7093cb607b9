// What tells the ranks of one job from those of another.
#pragma once

#include <functional>

#include "ranks/ancestors.hpp"
#include "ranks/environment.hpp"

namespace stepgraph::ranks {

using FindAncestors = std::function<std::vector<Ancestor>()>;

/// What the innermost launcher has said.
struct Launch {
  std::string rank_variable;
  int size;
  bool is_on_one_machine;
};

struct JobName {
  std::string text;
  /// Ranks that belong together may still differ in it. They then share a port all the same, so
  /// that they are refused at once and do not wait for each other.
  bool is_guess = false;
};

/// The number of tasks of the Slurm step that this process is in. It is 1 in a batch script and in
/// an interactive shell, whose SLURM_NTASKS is that of the allocation.
std::optional<int> slurm_step_size(const Environment& environment);

/// Throws UsageError if nothing names the job.
JobName name_job(const Environment& environment, const Launch& launch,
                 const FindAncestors& find_ancestors);

inline constexpr int most_ranks = 1 << 20;

}  // namespace stepgraph::ranks

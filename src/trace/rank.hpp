#pragma once

#include <charconv>
#include <cstdlib>
#include <string_view>

namespace stepgraph::trace {

/// This process's rank under torchrun, mpirun or srun, or 0. The launchers go from the innermost
/// outward, since srun may start either of the others.
inline int launcher_rank() {
  for (const char* name : {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    const char* variable = std::getenv(name);
    const std::string_view text = variable != nullptr ? variable : "";
    int rank = -1;
    std::from_chars(text.data(), text.data() + text.size(), rank);
    if (rank >= 0) return rank;
  }
  return 0;
}

}  // namespace stepgraph::trace

// This process's place in a job of several ranks. Link stepgraph::ranks.
#pragma once

#include <string>

namespace stepgraph {

/// What a Communicator needs to find the other ranks. By default it is a job of one rank. See
/// docs/ranks.md.
struct World {
  /// This process's number in the job, from 0.
  int rank = 0;
  /// The number of processes in the job, on all machines.
  int size = 1;
  int local_rank = 0;  ///< Among the ranks of this machine.
  /// Where rank 0 listens for the others: on that address alone if it is 127.0.0.1.
  std::string host = "127.0.0.1";
  /// The TCP port at which rank 0 listens. A fake world needs none.
  int port = 0;
  /// The same for all ranks of one job, so that two jobs never mix.
  std::string job;
  /// No other rank exists. Collectives act as if every rank held this one's data.
  bool is_fake = false;

  /// As torchrun, mpirun or srun has set it, or else a world of one. Throws UsageError, with the
  /// name of a variable that is wrong or missing.
  static World from_environment();
  /// One rank of a job of `size`, to be run alone, as for measuring its memory. It needs no NCCL.
  /// Throws UsageError unless the job has that `rank`.
  static World fake(int size, int rank);

  /// The GPU of this rank: that of its local rank, or the only one that it sees.
  int device() const;
};

}  // namespace stepgraph

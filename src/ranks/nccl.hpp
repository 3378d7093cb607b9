// The NCCL calls that a Group makes. A build without NCCL has them throw UsageError.
#pragma once

#include <cuda_runtime_api.h>

#include <string>

#include "stepgraph/ranks.hpp"

namespace stepgraph::ranks {

struct Collective {
  enum class Kind { all_reduce, reduce_scatter, all_gather, broadcast };

  Kind kind;
  const void* from;
  void* to;
  std::size_t count;  ///< Of the smaller of the two.
  DType dtype;
  Reduce how = Reduce::sum;
  int root = 0;
};

namespace nccl {

struct Place {
  int rank;
  int size;
  int device;
};

std::string make_id();
/// On the current device. It waits for all ranks, with no deadline.
ncclComm* create(const std::string& id, int rank, int size);
Place place_of(ncclComm* communicator);
/// Throws RankError.
void enqueue(ncclComm* communicator, const Collective& collective, cudaStream_t stream);
/// Empty if there is none.
std::string asynchronous_error(ncclComm* communicator);
/// Both wait until every graph that captured the communicator is gone. An abort first ends its
/// kernels.
void destroy(ncclComm* communicator) noexcept;
void abort(ncclComm* communicator) noexcept;

}  // namespace nccl
}  // namespace stepgraph::ranks

// The NCCL calls that a Group makes. A build without NCCL has them throw UsageError.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <optional>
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

/// A send, a receive, or both at once.
struct Transfer {
  struct Leg {
    std::size_t bytes() const { return count * size_of(dtype); }

    void* data;
    std::size_t count;
    DType dtype;
    int peer;
  };

  std::optional<Leg> sent;
  std::optional<Leg> received;
};

namespace nccl {

/// Called again and again while a non-blocking communicator is busy. It throws to end the wait.
using GiveUp = std::function<void()>;

struct Place {
  int rank;
  int size;
  int device;
};

std::string make_id();
/// On the current device. It waits for all ranks, with no deadline.
ncclComm* create(const std::string& id, int rank, int size);
/// First waits for a non-blocking communicator to be ready.
Place place_of(ncclComm* communicator, const GiveUp& give_up);
/// Once these return, the work is on the stream. They throw RankError.
void enqueue(ncclComm* communicator, const Collective& collective, cudaStream_t stream,
             const GiveUp& give_up);
void enqueue(ncclComm* communicator, const Transfer& transfer, cudaStream_t stream,
             const GiveUp& give_up);
/// Empty if there is none.
std::string asynchronous_error(ncclComm* communicator);
/// Both wait until every graph that captured the communicator is gone. An abort first ends its
/// kernels.
void destroy(ncclComm* communicator) noexcept;
void abort(ncclComm* communicator) noexcept;

}  // namespace nccl
}  // namespace stepgraph::ranks

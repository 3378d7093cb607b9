#pragma once

#include <future>
#include <mutex>
#include <thread>

#include "ranks/channel.hpp"
#include "ranks/nccl.hpp"

namespace stepgraph::ranks {

/// An NCCL communicator, and a thread that aborts it once the job has failed. Each has a thread of
/// its own, because an abort may wait for the kernels of the others.
class Connection {
 public:
  /// `channel` must outlive this. A communicator that `is_borrowed` is never destroyed.
  Connection(ncclComm* communicator, bool is_borrowed, int device, Channel& channel);

  /// Waits for the other ranks of `world`, which have the same `id`. A failure fails the job.
  static std::unique_ptr<Connection> create(const std::string& id, const World& world, int device,
                                            Channel& channel);

  /// These throw the job's failure, of which an error of NCCL is one.
  void enqueue(const Collective& collective, cudaStream_t stream);
  void enqueue(const Transfer& transfer, cudaStream_t stream);

  /// Starts the communicator's end, and returns whether that is an abort. The destructor waits for
  /// it. The graphs that captured it must be gone.
  bool begin_end();
  bool await_end(Seconds time) const;

 private:
  template <class Work>
  void enqueue_guarded(const Work& work, cudaStream_t stream);
  /// Returns whether the job has failed before the stop.
  bool watch(const std::stop_token& stop);

  ncclComm* communicator_;
  Channel& channel_;
  std::timed_mutex inside_nccl_;
  std::promise<bool> is_aborted_;
  std::promise<void> end_;
  std::future<void> has_ended_ = end_.get_future();
  std::jthread guard_;
};

}  // namespace stepgraph::ranks

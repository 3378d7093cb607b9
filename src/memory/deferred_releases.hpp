#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "cuda/handles.hpp"

namespace stepgraph::detail {

/// Owners of memory that queued work may still use.
class DeferredReleases {
 public:
  /// Any thread may call this at any time. It makes no CUDA call.
  void add(std::shared_ptr<void> owner);
  /// Lets go of each owner for which all the work that `stream` had at its `add` has ended. One
  /// thread at a time may call this, outside any capture of the stream.
  void release_finished(cudaStream_t stream);
  /// The same callers may ask this.
  bool empty() const { return !has_new_ && waiting_.empty(); }

 private:
  using Owners = std::vector<std::shared_ptr<void>>;
  struct Batch {
    cuda::Event after_work;
    Owners owners;
  };

  std::mutex mutex_;
  std::atomic<bool> has_new_{false};
  Owners new_;
  std::deque<Batch> waiting_;
};

}  // namespace stepgraph::detail

#include "memory/deferred_releases.hpp"

#include <utility>

namespace stepgraph::detail {
namespace {

constexpr const char* asking = "ask whether earlier work has ended";

bool is_done(cudaError_t status) {
  if (status != cudaErrorNotReady) cuda::check(status, asking);
  return status == cudaSuccess;
}

}  // namespace

void DeferredReleases::add(std::shared_ptr<void> owner) {
  if (owner.use_count() == 0) return;
  const std::lock_guard lock{mutex_};
  new_.push_back(std::move(owner));
  has_new_ = true;
}

// An owner's deleter may drop other owners, and so call this again.
void DeferredReleases::release_finished(cudaStream_t stream) {
  if (empty()) return;
  Batch batch;
  {
    const std::lock_guard lock{mutex_};
    batch.owners.swap(new_);
    has_new_ = false;
  }
  if (is_done(cudaStreamQuery(stream))) {
    const auto finished = std::exchange(waiting_, {});
    return;
  }
  if (!batch.owners.empty()) {
    batch.after_work = cuda::make_event();
    cuda::check(cudaEventRecord(batch.after_work.get(), stream), asking);
    waiting_.push_back(std::move(batch));
  }
  while (!waiting_.empty() && is_done(cudaEventQuery(waiting_.front().after_work.get()))) {
    const Batch finished = std::move(waiting_.front());
    waiting_.pop_front();
  }
}

}  // namespace stepgraph::detail

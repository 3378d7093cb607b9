#pragma once

#include <atomic>
#include <ctime>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <thread>

#include "cuda/handles.hpp"
#include "memory/deferred_releases.hpp"
#include "memory/pool.hpp"
#include "stepgraph/break.hpp"

namespace stepgraph::detail {

class BodyRun;

/// The state of a Context. Its tensors, ports and steps share it, so they can die in any order.
class Device : public std::enable_shared_from_this<Device> {
 public:
  using Turn = std::recursive_timed_mutex;

  /// While it lives, a Break runs on this thread, and `others` says whether other threads get the
  /// turn.
  class InBreak {
   public:
    InBreak(Device& device, std::atomic<Break::Others>& others);
    InBreak(const InBreak&) = delete;
    InBreak& operator=(const InBreak&) = delete;
    ~InBreak();

   private:
    Device& device_;
  };

  /// Memory whose contents `verify()` leaves alone. That of a lasting tensor goes with the tensor.
  struct Scratch {
    std::size_t bytes;
    std::optional<std::weak_ptr<Storage>> tensor;
  };

  struct SideStream {
    cuda::Stream stream;
    cuda::Event event;
  };

  /// `ordinal` must be the current device.
  Device(int ordinal, std::optional<cudaStream_t> borrowed, const ledger::Settings& settings,
         std::optional<cuda::Waiter::Seconds> deadline);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  int ordinal() const { return ordinal_; }
  cudaStream_t stream() const { return stream_; }
  Pool& pool() { return pool_; }
  cuda::Waiter& waiter() { return waiter_; }

  /// Held by whoever uses the stream or the ports, so that no thread's work lands in another's
  /// capture.
  Turn& turn() { return turn_; }
  /// Held through a whole iteration, Breaks included. It is taken before the turn.
  Turn& iteration_turn() { return iteration_turn_; }
  /// Locks one of those two, and says so on standard error if an iteration holds that up for long.
  void take(Turn& turn, std::string_view what);

  /// The body that is running, on whichever thread. It is null during a Break.
  std::shared_ptr<BodyRun> body() const;
  std::shared_ptr<BodyRun> exchange_body(std::shared_ptr<BodyRun> body);

  /// Lets go of `owner` once the work that the stream has now has ended. Any thread may call it.
  void release_after_work(std::shared_ptr<void> owner) noexcept;
  /// Does that for the work that has ended. The caller holds the turn, outside any body.
  void release_finished() { deferred_.release_finished(stream_); }
  /// Waits for the work, if any owner is left. One may hold a tensor, and so this Device.
  void release_all() noexcept;

  /// Streams for forks and branches, made on first use. A stream stays in a capture until that
  /// ends, so each `depth` of branches has its own. The caller holds the turn.
  const SideStream& side_stream(std::size_t depth, std::size_t index);

  /// Whether another Context has `stream`, for itself or for its forks and branches.
  bool is_stream_of_another(cudaStream_t stream) const;

  /// While a Break runs, the arena holds live temporaries.
  bool is_in_break() const { return break_thread_.load() != std::thread::id{}; }
  bool is_break_thread() const { return break_thread_.load() == std::this_thread::get_id(); }
  void require_outside_break(std::string_view what) const;

  /// The user's own memory that counts as training state. The caller holds the turn.
  std::map<const void*, std::shared_ptr<Storage>>& registered() { return registered_; }
  std::map<const void*, Scratch>& scratch() { return scratch_; }

  /// A tensor's memory, until its last user lets go.
  std::shared_ptr<Storage> allocate(std::size_t bytes, const std::string& name,
                                    const std::string& tag);

 private:
  void lock(Turn& turn, std::string_view what) const;
  void wait_for_break(std::string_view what);

  int ordinal_;
  cuda::Stream own_stream_;
  cudaStream_t stream_;
  Turn iteration_turn_;
  Turn turn_;
  cuda::Waiter waiter_;
  Pool pool_;
  mutable std::mutex body_mutex_;
  std::shared_ptr<BodyRun> body_;
  std::atomic<std::thread::id> break_thread_;
  std::atomic<Break::Others>* break_others_ = nullptr;
  clockid_t break_clock_{};
  DeferredReleases deferred_;
  std::map<std::pair<std::size_t, std::size_t>, SideStream> side_streams_;
  std::map<const void*, std::shared_ptr<Storage>> registered_;
  std::map<const void*, Scratch> scratch_;
};

/// The start of every call that is not allowed inside a step's body: checks that, takes the
/// device's turn, and makes the device current.
class HostCall {
 public:
  enum class When { any_time, between_iterations };

  /// `what` is the call's name in the error.
  HostCall(Device& device, std::string_view what, When when = When::any_time);

 private:
  using Lock = std::unique_lock<Device::Turn>;

  Lock iteration_turn_;
  Lock turn_;
  cuda::DeviceGuard guard_;
};

/// Throws UsageError inside a step's body.
void require_outside_body(std::string_view what);

}  // namespace stepgraph::detail

#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>

#include "cuda/handles.hpp"
#include "memory/pool.hpp"

namespace stepgraph::detail {

/// The state of a Context. Its tensors, ports and steps share it, so they can die in any order.
class Device : public std::enable_shared_from_this<Device> {
 public:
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
  std::recursive_mutex& turn() { return turn_; }

  /// Streams for forks and branches, made on first use. A stream stays in a capture until that
  /// ends, so each `depth` of branches has its own. The caller holds the turn.
  const SideStream& side_stream(std::size_t depth, std::size_t index);

  /// Set while a Break runs, when the arena holds live temporaries. The caller holds the turn.
  void set_in_break(bool in_break) { in_break_ = in_break; }
  void require_outside_break(std::string_view what) const;

  /// The user's own memory that counts as training state. The caller holds the turn.
  std::map<const void*, std::shared_ptr<Storage>>& registered() { return registered_; }

  /// A tensor's memory, until its last user lets go.
  std::shared_ptr<Storage> allocate(std::size_t bytes, const std::string& name,
                                    const std::string& tag);

 private:
  int ordinal_;
  cuda::Stream own_stream_;
  cudaStream_t stream_;
  std::recursive_mutex turn_;
  cuda::Waiter waiter_;
  Pool pool_;
  bool in_break_ = false;
  std::map<std::pair<std::size_t, std::size_t>, SideStream> side_streams_;
  std::map<const void*, std::shared_ptr<Storage>> registered_;
};

/// The start of every call that is not allowed inside a step's body: checks that, takes the
/// device's turn, and makes the device current.
class HostCall {
 public:
  /// `what` is the call's name in the error.
  HostCall(Device& device, std::string_view what);

 private:
  std::unique_lock<std::recursive_mutex> turn_;
  cuda::DeviceGuard guard_;
};

/// Throws UsageError inside a step's body.
void require_outside_body(std::string_view what);

}  // namespace stepgraph::detail

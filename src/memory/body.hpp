#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "ledger/frame_book.hpp"
#include "memory/device.hpp"
#include "memory/frontier.hpp"
#include "memory/storage.hpp"

namespace stepgraph::detail {

/// One execution of a step's body: its temporaries, its forks, and the memory that it used.
class Body : public std::enable_shared_from_this<Body> {
 public:
  /// What a body leaves behind.
  struct Footprint {
    ledger::Layout layout;
    bool followed_plan = true;
    std::vector<std::shared_ptr<Storage>> used;  ///< All but temporaries.
  };

  /// Makes a body the current one of this thread, and ends it however the scope is left.
  class Running {
   public:
    explicit Running(Body& body);
    Running(const Running&) = delete;
    Running& operator=(const Running&) = delete;
    ~Running();

   private:
    Body& body_;
  };

  /// With `Reuse::never`, temporaries also start poisoned, and forks run on the main stream.
  /// `plan` may be null, and must last until the body has ended. `wait_for_device` is the
  /// caller's, so that it can keep that call from being taken for the user's.
  Body(std::shared_ptr<Device> device, ledger::Reuse reuse, const ledger::Layout* plan,
       void (*wait_for_device)());

  /// The body that is running on this thread, if any.
  static Body* current();

  Device& device() const { return *device_; }
  bool is_captured() const { return reuse_ == ledger::Reuse::captured; }

  /// A temporary. It gets its memory at its first use.
  std::shared_ptr<Storage> allocate(std::size_t bytes, const std::string& name);
  /// Keeps `storage` alive for the graph.
  void retain(Storage& storage);

  /// Marks the start of an operation on `stream`, and returns what to pass to `end_operation`.
  /// In between, addresses that this thread takes are known to be used in stream order.
  static bool begin_operation(cudaStream_t stream);
  static void end_operation(bool was_ordered) noexcept;

  int open_fork();
  bool is_open(int fork) const;
  cudaStream_t stream_of(int fork) const;
  /// Does nothing for a fork that was joined.
  void join(int fork);

  /// Joins what is still open, and ends the body.
  Footprint finish();
  /// Completes a graph that was captured from this body.
  void order_reuse(cudaGraph_t graph) const { frontier_.enforce_barriers(graph); }

 private:
  class Temporary;
  using Id = ledger::FrameBook::Id;
  using Lock = std::lock_guard<std::recursive_mutex>;
  struct OpenFork {
    int id;
    std::size_t side;
  };

  std::byte* use(std::optional<Id>& id, const Storage& storage);
  Id place(const Storage& storage, bool exposed);
  void release_held_if_joined();
  void join_all();

  std::shared_ptr<Device> device_;
  ledger::Reuse reuse_;
  void (*wait_for_device_)();
  std::uint64_t serial_;
  mutable std::recursive_mutex mutex_;  // Temporaries may be used and dropped on other threads.
  ledger::FrameBook book_;
  Frontier frontier_;
  std::vector<std::shared_ptr<Storage>> used_;
  std::vector<OpenFork> open_forks_;
  std::vector<cudaStream_t> fork_streams_;
  bool ended_ = false;
};

}  // namespace stepgraph::detail

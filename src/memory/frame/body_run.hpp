#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "ledger/frame_book.hpp"
#include "memory/declarations.hpp"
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

  /// Lets this thread make the calls that are not allowed inside a body.
  class Suspended {
   public:
    Suspended();
    Suspended(const Suspended&) = delete;
    Suspended& operator=(const Suspended&) = delete;
    ~Suspended();

   private:
    Body* body_;
  };

  /// The scope of one arm of a branch, whose work goes to `stream`. It joins the forks that were
  /// opened in it. A captured arm may run many times or not at all, so it reuses nothing that it
  /// frees.
  class Arm {
   public:
    Arm(Body& body, cudaStream_t stream);
    Arm(const Arm&) = delete;
    Arm& operator=(const Arm&) = delete;
    ~Arm();

   private:
    Body& body_;
    cudaStream_t outer_stream_;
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
  /// Where the Frame's work goes now.
  cudaStream_t stream() const { return stream_; }
  bool is_in_arm() const { return depth_ > 0; }
  /// The stream on which to capture an arm that begins here.
  cudaStream_t arm_stream() const { return device_->side_stream(depth_ + 1, 0).stream.get(); }

  /// A temporary. It gets its memory at its first use.
  std::shared_ptr<Storage> allocate(std::size_t bytes, const std::string& name);
  /// Keeps `storage` alive for the graph.
  void retain(Storage& storage);

  /// Marks the start of an operation on `stream`, and returns what to pass to `end_operation`.
  /// In between, addresses that this thread takes are known to be used in stream order.
  static bool begin_operation(cudaStream_t stream, Operation kind);
  static void end_operation(bool was_ordered) noexcept;

  /// From now on, notes what each operation of this capture reads and writes.
  const Declarations& collect_declarations() { return declarations_.emplace(); }
  /// Null unless this thread's body collects them.
  static Declarations* declarations();

  int open_fork();
  bool is_open(int fork) const;
  cudaStream_t stream_of(int fork) const;
  /// Does nothing for a fork that was joined.
  void join(int fork);

  /// Joins the forks that were opened in the current arm, or all of them outside any arm.
  void join_forks();

  /// As `Frontier::exempt`, for a library that adds nodes which nothing waits for.
  void exempt(cudaStream_t stream, const std::function<void()>& work);

  /// Joins what is still open. Returns all but temporaries that was used since the last segment.
  std::vector<std::shared_ptr<Storage>> end_segment();
  /// Completes the graph of the segment that has just ended.
  void order_reuse(cudaGraph_t graph);
  /// Ends the body, after its last segment.
  Footprint finish();

 private:
  class Temporary;
  using Id = ledger::FrameBook::Id;
  using Lock = std::lock_guard<std::recursive_mutex>;
  struct OpenFork {
    int id;
    std::size_t depth;
    std::size_t side;
    cudaStream_t parent;
  };

  std::byte* use(std::optional<Id>& id, const Storage& storage);
  Id place(const Storage& storage, bool exposed);
  void release_held_if_joined(bool exposes);

  std::shared_ptr<Device> device_;
  cudaStream_t stream_;
  std::size_t depth_ = 0;
  ledger::Reuse reuse_;
  void (*wait_for_device_)();
  std::uint64_t serial_;
  mutable std::recursive_mutex mutex_;  // Temporaries may be used and dropped on other threads.
  ledger::FrameBook book_;
  Frontier frontier_;
  std::optional<Declarations> declarations_;
  std::vector<std::shared_ptr<Storage>> used_;
  std::size_t segment_begin_ = 0;
  std::vector<OpenFork> open_forks_;
  std::vector<cudaStream_t> fork_streams_;
  bool ended_ = false;
};

}  // namespace stepgraph::detail

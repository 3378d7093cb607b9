#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "memory/frame/declarations.hpp"
#include "memory/frame/forks.hpp"
#include "memory/frame/temporaries.hpp"
#include "stepgraph/random.hpp"

namespace stepgraph::detail {

/// One call of a step's body, eager or captured: its temporaries, its streams, its random
/// sequences, and the memory that it used. The Device owns it while it runs, and its queues point
/// to it, so that any thread may work for it.
class BodyRun : public std::enable_shared_from_this<BodyRun> {
 public:
  struct Options {
    Temporaries::Options memory;
    const StepState* state = nullptr;  ///< In device memory.
    bool collects_declarations = false;
    bool collects_origins = false;  ///< Along with those, for a profile.
    /// Told of each group of ranks that the body uses.
    std::function<void(const std::shared_ptr<cuda::Alarm>&)> on_collective;
  };

  /// What a body leaves behind.
  struct Footprint {
    ledger::Layout layout;
    bool followed_plan = true;
    std::vector<std::shared_ptr<Storage>> used;  ///< All but temporaries.
    CaptureNotes notes;
    std::vector<cudaEvent_t> recorded_events;
  };

  /// What must not depend on which arms have run, so each arm and segment starts its own.
  struct Scope {
    std::uint64_t id = 0;
    Random random;
    std::uint64_t sequences = 0;
    std::uint64_t parts = 0;
    bool repeats = false;

    /// As `trace::Event::part`.
    std::uint32_t part() const { return static_cast<std::uint32_t>(id) | 1U; }
  };

  /// Makes a body that of its Device and of this thread, and ends it however the scope is left.
  class Running {
   public:
    explicit Running(BodyRun& body);
    Running(const Running&) = delete;
    Running& operator=(const Running&) = delete;
    ~Running();

   private:
    BodyRun& body_;
    ThreadWork outer_;
  };

  /// Lets threads make the calls that are not allowed inside a body.
  class Suspended {
   public:
    explicit Suspended(Device& device);
    Suspended(const Suspended&) = delete;
    Suspended& operator=(const Suspended&) = delete;
    ~Suspended();

   private:
    Device& device_;
    std::shared_ptr<BodyRun> body_;
    ThreadWork outer_;
  };

  /// One arm of a branch, whose work goes to `stream`. It joins the forks that were opened in it. A
  /// captured arm may run many times or not at all, so it reuses nothing that it frees.
  class Arm {
   public:
    Arm(BodyRun& body, cudaStream_t stream, const Scope& scope);
    Arm(const Arm&) = delete;
    Arm& operator=(const Arm&) = delete;
    ~Arm();

   private:
    BodyRun& body_;
    Scope outer_;
  };

  BodyRun(std::shared_ptr<Device> device, Options options);

  /// What this thread is doing for the library.
  static const ThreadWork& here();
  /// The body that this thread works for. One that is in no body and no operation is taken to work
  /// for the body that runs on `home`, if any.
  static std::shared_ptr<BodyRun> find(const Device* home);
  /// Marks the start of an operation on `stream`, and returns what to pass to `end_operation`. If
  /// its queue has no `body`, it counts toward this thread's. `device` may be null too.
  static ThreadWork begin_operation(BodyRun* body, Device* device, cudaStream_t stream,
                                    Operation kind, Source source);
  static void end_operation(const ThreadWork& outer) noexcept;

  Device& device() const { return *device_; }
  bool is_captured() const { return options_.memory.reuse == ledger::Reuse::captured; }

  /// A temporary for a tensor. It gets its memory at its first use.
  std::shared_ptr<Storage> allocate(std::size_t bytes, const std::string& name);
  /// For a framework's allocator: a block that is used on `stream` alone, unless that is none of
  /// the body's. Those that are not freed are among the layout's survivors.
  std::byte* allocate_on(cudaStream_t stream, std::size_t bytes, const std::string& name);
  /// `stream` has made the block's last use.
  void free_on(cudaStream_t stream, std::byte* block);
  /// Keeps `storage` alive for the graph. With `in_later_segments`, it counts as used by those too.
  void retain(Storage& storage, bool in_later_segments = false);

  void note_recorded(cudaEvent_t event);

  cudaStream_t stream() const;
  cudaStream_t arm_stream() const;
  bool is_in_arm() const;
  int open_fork();
  bool is_open(int fork) const;
  cudaStream_t stream_of(int fork) const;
  /// Does nothing for a fork that was joined.
  void join(int fork);
  /// Joins the forks that were opened in the current arm, or all of them outside any arm.
  void join_forks();

  Random random();
  /// Returns the scopes of the two arms of a branch that begins here.
  std::array<Scope, 2> begin_branch(bool repeats);
  /// Moves on to the next segment's scope.
  Scope enter_next_scope();

  /// Calls `use(log)` under the lock, if this is a capture.
  template <class Use>
  void with_log(const Use& use) {
    const Lock lock{mutex_};
    if (is_captured() && !ended_) use(log_);
  }
  /// Calls `use(declarations)` under the lock, if they are collected.
  template <class Use>
  void with_declarations(const Use& use) {
    if (!declarations_) return;
    const Lock lock{mutex_};
    if (!ended_) use(*declarations_);
  }
  /// Runs `work`, which enqueues a collective of `group` on `stream`. Checks see `meaning` for it.
  void run_collective(const std::shared_ptr<cuda::Alarm>& group, cudaStream_t stream,
                      trace::Event meaning, const std::function<void()>& work);

  /// A capture of the next segment has begun.
  void begin_segment();
  /// Joins what is still open. Returns all but temporaries that the segment used.
  std::vector<std::shared_ptr<Storage>> end_segment();
  /// Ends the body, after its last segment.
  Footprint finish();

 private:
  class Temporary;
  using Lock = std::lock_guard<std::recursive_mutex>;

  Scope next_scope(bool repeats);
  void require_running(const Storage& storage) const;

  std::shared_ptr<Device> device_;
  Options options_;
  mutable std::recursive_mutex mutex_;
  CaptureLog log_;
  std::optional<Declarations> declarations_;
  Temporaries temporaries_;
  Forks forks_;
  Scope scope_;
  std::map<std::byte*, Temporaries::Id> raw_blocks_;
  std::uint64_t serial_;
  std::vector<std::shared_ptr<Storage>> used_;
  std::vector<std::shared_ptr<Storage>> used_in_later_segments_;
  std::vector<cudaEvent_t> recorded_events_;
  std::size_t segment_begin_ = 0;
  bool ended_ = false;
};

}  // namespace stepgraph::detail

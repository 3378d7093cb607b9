// Every wait for a Context's work, and what is known when one does not end.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cuda/handles.hpp"
#include "stepgraph/error.hpp"

namespace stepgraph::cuda {

/// How many iterations the host may be ahead of the device.
inline constexpr std::uint64_t most_in_flight = 64;

/// Something outside this process on which the device's work depends. Any thread may call it.
class Alarm {
 public:
  virtual ~Alarm() = default;

  /// Throws if the work cannot end, or has ended with results that must not be trusted.
  virtual void poll() const = 0;
  /// Says that this process cannot go on, and ends work that waits for others.
  virtual void fail(const std::string& reason) noexcept = 0;
  /// Throws if memory must stay mapped as it is.
  virtual void before_pause() const = 0;
};

/// Waits spin for a millisecond, and then sleep. A short one makes no CUDA call. They throw
/// DeadlineError, CudaError for a fault on the device, and whatever an Alarm throws. Any thread may
/// call it.
class Waiter {
 public:
  using Seconds = std::chrono::duration<double>;
  using Name = std::uint32_t;
  static constexpr unsigned name_bits = 20;

  /// Pinned words that the device writes.
  struct Marks {
    std::uint64_t finished;  ///< The number of iterations that have ended.
    std::uint64_t section;   ///< The last one passed: `sequence << name_bits | name`.
    std::int32_t condition;  ///< That of an eager branch.
  };

  /// `turn` is held by whoever may be capturing `stream`. `device` must be current.
  Waiter(int device, cudaStream_t stream, std::recursive_timed_mutex& turn,
         std::optional<Seconds> deadline);

  Marks& marks() const { return *reinterpret_cast<Marks*>(pinned_.get()); }
  bool has_deadline() const { return deadline_.has_value(); }
  /// Whether a deadline or an Alarm can end a wait.
  bool may_give_up() const { return deadline_ || has_alarms_; }
  std::uint64_t finished() const;

  /// Waits until `count` iterations have ended.
  void wait_for(std::uint64_t count) const;
  /// For destructors, whose memory is in use until then: goes on waiting past the deadline.
  void outlast(std::uint64_t count) const noexcept;
  /// Waits for all work on the stream. The caller holds the turn, and the device is current.
  void wait_for_stream() const;

  void add(std::weak_ptr<Alarm> alarm);
  /// Has `poll` throw this for good, after the Alarm that raised it has gone.
  void condemn(const RankError& failure);
  void poll() const;
  void before_pause() const;

  /// A number, never 0, that stands for a step's or a section's name.
  Name intern(const std::string& name);
  /// Notes what the Context's iteration `sequence` is, just before its launch.
  void expect(std::uint64_t sequence, Name step, std::int64_t iteration);

 private:
  struct Expected {
    std::atomic<std::uint64_t> end{0};  ///< Its sequence number plus 1.
    std::atomic<Name> step{0};
    std::atomic<std::int64_t> iteration{0};
  };

  void wait(const std::function<bool()>& is_done, bool gives_up) const;
  void check_stream(const std::function<bool()>& is_done) const;
  DeadlineError missed_deadline(Seconds deadline) const;
  std::vector<std::shared_ptr<Alarm>> alarms() const;

  int device_;
  cudaStream_t stream_;
  std::recursive_timed_mutex& turn_;
  std::optional<Seconds> deadline_;
  Pinned pinned_;
  std::array<Expected, 2 * most_in_flight> expected_;
  std::atomic<bool> has_alarms_{false};
  mutable std::mutex mutex_;
  std::vector<std::weak_ptr<Alarm>> alarms_;
  std::optional<RankError> failure_;
  std::vector<std::string> names_{""};
};

}  // namespace stepgraph::cuda

#include "cuda/waiter.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "cuda/graph.hpp"

namespace stepgraph::cuda {
namespace {

std::uint64_t load(std::uint64_t& mark) {
  return std::atomic_ref{mark}.load(std::memory_order_acquire);
}

bool is_idle(cudaStream_t stream) {
  const cudaError_t status = cudaStreamQuery(stream);
  if (status == cudaErrorNotReady) return false;
  check(status, "finish earlier work");
  return true;
}

}  // namespace

Waiter::Waiter(int device, cudaStream_t stream, std::recursive_timed_mutex& turn,
               std::optional<Seconds> deadline)
    : device_{device},
      stream_{stream},
      turn_{turn},
      deadline_{deadline},
      pinned_{make_pinned(sizeof(Marks))} {
  new (pinned_.get()) Marks{};
}

std::uint64_t Waiter::finished() const { return load(marks().finished); }

void Waiter::wait(const std::function<bool()>& is_done, bool gives_up) const {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  constexpr auto spin_time = 1ms;
  constexpr auto fault_period = 100ms;

  const auto began = Clock::now();
  auto last_check = began;
  auto last_progress = began;
  for (std::uint64_t seen = finished(); !is_done();) {
    const auto now = Clock::now();
    if (now - began < spin_time) continue;
    std::this_thread::sleep_for(20us);
    if (now - last_check >= fault_period) {
      last_check = now;
      check_stream(is_done);
    }
    if (!gives_up) continue;
    poll();
    if (const std::uint64_t latest = finished(); std::exchange(seen, latest) != latest) {
      last_progress = now;
    }
    if (!deadline_ || now - last_progress < *deadline_ || is_done()) continue;
    const DeadlineError error = missed_deadline(*deadline_);
    for (const auto& alarm : alarms()) alarm->fail(error.what());
    throw DeadlineError{error};
  }
}

// Asking about a stream breaks its capture, so this leaves the look to a thread that has the turn.
void Waiter::check_stream(const std::function<bool()>& is_done) const {
  const std::unique_lock turn{turn_, std::try_to_lock};
  if (!turn) return;
  const DeviceGuard guard{device_};
  if (!is_capturing(stream_) && is_idle(stream_) && !is_done()) {
    throw Error{"the stream is idle, but an iteration never ended"};
  }
}

void Waiter::wait_for(std::uint64_t count) const {
  if (finished() < count) wait([&] { return finished() >= count; }, true);
  poll();
}

void Waiter::outlast(std::uint64_t count) const noexcept {
  if (finished() >= count) return;
  clean_up_on(device_, [&] { wait_for(count); });
  clean_up_on(device_, [&] { wait([&] { return finished() >= count; }, false); });
}

void Waiter::wait_for_stream() const {
  if (may_give_up()) wait([this] { return is_idle(stream_); }, true);
  check(cudaStreamSynchronize(stream_), "finish earlier work");
  poll();
}

DeadlineError Waiter::missed_deadline(Seconds deadline) const {
  const std::uint64_t sequence = finished();
  const Expected& stuck = expected_[sequence % expected_.size()];
  if (stuck.end != sequence + 1) {
    return {fmt::format("work on the Context's stream, outside any step, has not ended in {:g} s",
                        deadline.count()),
            -1, ""};
  }
  // The mark may come from an earlier segment of the same iteration.
  const std::uint64_t mark = load(marks().section);
  const Expected& marked = expected_[(mark >> name_bits) % expected_.size()];
  const bool is_current = marked.end == (mark >> name_bits) + 1 && marked.step == stuck.step &&
                          marked.iteration == stuck.iteration;
  const std::lock_guard lock{mutex_};
  const std::string& section = names_.at(is_current ? mark & ((1U << name_bits) - 1) : 0);
  return {fmt::format("iteration {} of '{}' has not ended in {:g} s; {}", stuck.iteration.load(),
                      names_.at(stuck.step), deadline.count(),
                      section.empty() ? "the GPU has passed no named section of it"
                                      : fmt::format("the GPU is in section '{}'", section)),
          stuck.iteration, section};
}

void Waiter::add(std::weak_ptr<Alarm> alarm) {
  const std::lock_guard lock{mutex_};
  std::erase_if(alarms_, [](const auto& known) { return known.expired(); });
  alarms_.push_back(std::move(alarm));
  has_alarms_ = true;
}

std::vector<std::shared_ptr<Alarm>> Waiter::alarms() const {
  std::vector<std::shared_ptr<Alarm>> alive;
  if (!has_alarms_) return alive;
  const std::lock_guard lock{mutex_};
  for (const auto& known : alarms_) {
    if (auto alarm = known.lock()) alive.push_back(std::move(alarm));
  }
  return alive;
}

void Waiter::condemn(const RankError& failure) {
  const std::lock_guard lock{mutex_};
  failure_ = failure;
}

void Waiter::poll() const {
  if (!has_alarms_) return;
  for (const auto& alarm : alarms()) alarm->poll();
  const std::lock_guard lock{mutex_};
  if (failure_) throw RankError{*failure_};
}

void Waiter::before_pause() const {
  for (const auto& alarm : alarms()) alarm->before_pause();
}

Waiter::Name Waiter::intern(const std::string& name) {
  const std::lock_guard lock{mutex_};
  const auto index = std::find(names_.begin() + 1, names_.end(), name) - names_.begin();
  if (index >> name_bits != 0) throw UsageError{"there are too many names of steps and sections"};
  if (index == std::ssize(names_)) names_.push_back(name);
  return static_cast<Name>(index);
}

void Waiter::expect(std::uint64_t sequence, Name step, std::int64_t iteration) {
  Expected& expected = expected_[sequence % expected_.size()];
  expected.step.store(step, std::memory_order_relaxed);
  expected.iteration.store(iteration, std::memory_order_relaxed);
  expected.end.store(sequence + 1, std::memory_order_release);
}

}  // namespace stepgraph::cuda

#include "memory/device.hpp"

#include <fmt/format.h>
#include <pthread.h>

#include <set>
#include <utility>

#include "cuda/driver.hpp"
#include "cuda/graph.hpp"
#include "memory/frame/body_run.hpp"
#include "stepgraph/error.hpp"
#include "stepgraph/tensor.hpp"

namespace stepgraph::detail {
namespace {

cudaStream_t checked(cudaStream_t borrowed, int ordinal) {
  if (borrowed == nullptr || borrowed == cudaStreamLegacy || borrowed == cudaStreamPerThread) {
    throw UsageError{
        "a Context cannot borrow a default stream: create one, or let it make its own"};
  }
  const int owner = cuda::device_of(borrowed);
  if (owner != ordinal) {
    throw UsageError{fmt::format("the borrowed stream is of GPU {}, not {}", owner, ordinal)};
  }
  return borrowed;
}

struct KnownStreams {
  std::mutex mutex;
  std::set<std::pair<cudaStream_t, const Device*>> owners;

  void add(cudaStream_t stream, const Device& device) {
    const std::lock_guard lock{mutex};
    owners.emplace(stream, &device);
  }
};

KnownStreams& known_streams() {
  static auto* const streams = new KnownStreams;  // A static Context may go after it.
  return *streams;
}

class LastingStorage final : public Storage {
 public:
  LastingStorage(std::shared_ptr<Device> device, const std::string& name, std::size_t bytes)
      : Storage{name, bytes}, device_{std::move(device)} {}
  LastingStorage(const LastingStorage&) = delete;
  LastingStorage& operator=(const LastingStorage&) = delete;
  ~LastingStorage() override {
    if (place_.region == nullptr) return;
    if (!has_guests()) {
      device_->pool().free(place_);
      return;
    }
    // Its next user is only behind its last on the stream of its own Context.
    const auto free = [device = device_, place = place_](void*) { device->pool().free(place); };
    cuda::clean_up_on(device_->ordinal(), [&] { release_after_users({nullptr, free}, 1); });
  }

  void allocate(const std::string& tag) {
    note_user(*device_);
    place_ = device_->pool().allocate(*this, tag);
  }

  std::shared_ptr<BodyRun> user() const override { return BodyRun::find(device_.get()); }

  std::byte* use(ledger::Range part, Access access) override {
    // A thread that is in no body may have nothing to do with the one that runs. What a graph
    // reaches through its addresses is found when the graph is read.
    BodyRun* const body = BodyRun::here().body;
    Device* const other = BodyRun::here().device;
    if (other != nullptr && other != device_.get()) note_user(*other);
    // Outside a step, a write or a raw address may be how dropped contents get refilled.
    const bool needs_contents = body != nullptr || access == Access::read;
    const std::string problem = device_->pool().obstacle(place_, part, needs_contents);
    if (!problem.empty()) throw_freed_memory(describe() + problem);
    if (body != nullptr) body->retain(*this);
    return place_.address;
  }

  void rewritten(ledger::Range part) override { device_->pool().rewritten(place_, part); }

  std::string obstacle() const override {
    const std::string problem = device_->pool().obstacle(place_, {0, bytes()}, true);
    return problem.empty() ? problem : describe() + problem;
  }

 private:
  std::shared_ptr<Device> device_;
  Pool::Place place_;
};

std::unique_lock<Device::Turn> take_outside_body(Device& device, Device::Turn& turn,
                                                 std::string_view what) {
  require_outside_body(what);
  device.take(turn, what);
  return {turn, std::adopt_lock};
}

}  // namespace

Device::Device(int ordinal, std::optional<cudaStream_t> borrowed, const ledger::Settings& settings,
               std::optional<cuda::Waiter::Seconds> deadline)
    : ordinal_{ordinal},
      own_stream_{borrowed ? nullptr : cuda::make_stream()},
      stream_{borrowed ? checked(*borrowed, ordinal) : own_stream_.get()},
      waiter_{ordinal, stream_, turn_, deadline},
      pool_{ordinal, stream_, waiter_, settings} {
  known_streams().add(stream_, *this);
}

// Unmapping does not wait by itself. A borrowed stream may be gone by now, so wait for the device.
Device::~Device() {
  {
    const std::lock_guard lock{known_streams().mutex};
    std::erase_if(known_streams().owners,
                  [this](const auto& known) { return known.second == this; });
  }
  cuda::clean_up_on(ordinal_, [this] {
    own_stream_ ? cuda::ignore(cudaStreamSynchronize(stream_)) : cuda::wait_for_device();
  });
}

Device::InBreak::InBreak(Device& device, std::atomic<Break::Others>& others) : device_{device} {
  device.break_others_ = &others;
  pthread_getcpuclockid(pthread_self(), &device.break_clock_);
  device.break_thread_ = std::this_thread::get_id();
  device.turn_.unlock();
}

Device::InBreak::~InBreak() {
  device_.turn_.lock();
  device_.break_thread_ = std::thread::id{};
}

void Device::take(Turn& turn, std::string_view what) {
  lock(turn, what);
  while (&turn == &turn_ && is_in_break() && !is_break_thread() &&
         *break_others_ != Break::Others::take_turns) {
    wait_for_break(what);
  }
}

// A Break that uses no CPU time may be waiting for this thread. A wait for the device uses some.
void Device::wait_for_break(std::string_view what) {
  constexpr std::chrono::seconds patience{2};
  const auto break_time = [this] {
    timespec used{};
    clock_gettime(break_clock_, &used);
    return std::pair{used.tv_sec, used.tv_nsec};
  };
  const auto before = break_time();
  turn_.unlock();
  const bool has_ended = iteration_turn_.try_lock_for(patience);
  turn_.lock();
  if (has_ended) return iteration_turn_.unlock();
  auto waits = Break::Others::wait_unless_stuck;
  if (!is_in_break() || break_time() != before ||
      !break_others_->compare_exchange_strong(waits, Break::Others::take_turns)) {
    return;
  }
  fmt::print(stderr,
             "stepgraph: warning: a Break seems to be waiting for another thread ({}), so other "
             "threads' calls now take effect during that Break; choose with Break::Others\n",
             what);
}

void Device::lock(Turn& turn, std::string_view what) const {
  constexpr std::chrono::seconds patience{10};
  if (turn.try_lock()) return;
  while (!turn.try_lock_for(patience)) {
    if (!is_in_break() && !body()) continue;
    fmt::print(stderr,
               "stepgraph: warning: {} is waiting for an iteration on another thread; if that "
               "step's {} is waiting for this thread, neither will go on\n",
               what, is_in_break() ? "Break" : "body");
    return turn.lock();
  }
}

std::shared_ptr<BodyRun> Device::body() const {
  const std::lock_guard lock{body_mutex_};
  return body_;
}

std::shared_ptr<BodyRun> Device::exchange_body(std::shared_ptr<BodyRun> body) {
  const std::lock_guard lock{body_mutex_};
  return std::exchange(body_, std::move(body));
}

void Device::release_all() noexcept {
  cuda::clean_up_on(ordinal_, [this] {
    const std::unique_lock turn{turn_, std::try_to_lock};  // Whoever has it will get to them.
    if (!turn || deferred_.empty() || body() || cuda::is_capturing(stream_)) return;
    cuda::ignore(cudaStreamSynchronize(stream_));
    release_finished();
  });
}

void Device::release_after_work(std::shared_ptr<void> owner) noexcept {
  cuda::clean_up_on(ordinal_, [&] {
    deferred_.add(std::move(owner));
    const std::unique_lock turn{turn_, std::try_to_lock};
    if (turn && !body() && !cuda::is_capturing(stream_)) release_finished();
  });
}

const Device::SideStream& Device::side_stream(std::size_t depth, std::size_t index) {
  SideStream& side = side_streams_[{depth, index}];
  if (side.stream) return side;
  side = {cuda::make_stream(), cuda::make_event()};
  known_streams().add(side.stream.get(), *this);
  return side;
}

bool Device::is_stream_of_another(cudaStream_t stream) const {
  const std::lock_guard lock{known_streams().mutex};
  const auto& owners = known_streams().owners;
  const auto first = owners.lower_bound({stream, nullptr});
  return first != owners.end() && first->first == stream && !owners.contains({stream, this});
}

void Device::require_outside_break(std::string_view what) const {
  if (!is_break_thread()) return;
  throw UsageError{
      fmt::format("{} is not allowed inside a Break, while an iteration is under way", what)};
}

std::shared_ptr<Storage> Device::allocate(std::size_t bytes, const std::string& name,
                                          const std::string& tag) {
  auto storage = std::make_shared<LastingStorage>(shared_from_this(), name, bytes);
  storage->allocate(tag);
  return storage;
}

HostCall::HostCall(Device& device, std::string_view what, When when)
    : iteration_turn_{when == When::between_iterations
                          ? take_outside_body(device, device.iteration_turn(), what)
                          : Lock{}},
      turn_{take_outside_body(device, device.turn(), what)},
      guard_{device.ordinal()} {}

void require_outside_body(std::string_view what) {
  if (BodyRun::here().body == nullptr) return;
  throw UsageError{fmt::format(
      "{} is not allowed inside a step's body, whose host code does not run on replay", what)};
}

}  // namespace stepgraph::detail

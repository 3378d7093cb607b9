#include "ranks/group.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <future>
#include <random>

#include "record/watch.hpp"

namespace stepgraph::detail {
namespace {

using namespace std::chrono_literals;
using ranks::Channel;
using ranks::Collective;
namespace nccl = ranks::nccl;

/// NCCL would register a captured collective's buffers, and hang once a pause had remapped them.
/// Returns whether the user has asked for that all the same.
bool turn_off_registration() {
  constexpr const char* name = "NCCL_GRAPH_REGISTER";
  const char* chosen = std::getenv(name);
  if (chosen == nullptr) setenv(name, "0", 0);
  return chosen != nullptr && std::string_view{chosen} != "0";
}

/// NCCL's start has no deadline and cannot be ended, so it gets a thread that can be left behind.
ncclComm* create_within(Seconds deadline, Channel& channel, const std::string& id,
                        const World& world, int device) {
  std::packaged_task<ncclComm*()> create{[id, world, device] {
    cuda::check(cudaSetDevice(device), "start NCCL");
    return nccl::create(id, world.rank, world.size);
  }};
  std::future<ncclComm*> created = create.get_future();
  std::thread{std::move(create)}.detach();
  const auto began = std::chrono::steady_clock::now();
  while (created.wait_for(ranks::tick) != std::future_status::ready) {
    if (std::chrono::steady_clock::now() - began > deadline) {
      channel.fail(fmt::format("NCCL did not connect within {:g} s", deadline.count()));
    }
    channel.poll();
  }
  return created.get();
}

/// What rank 0 of a borrowed communicator tells the others through it.
struct Invitation {
  std::array<char, 256> host;
  std::uint64_t job;
  std::int32_t port;
};

}  // namespace

Group::Group(std::shared_ptr<Device> device, const World& world)
    : device_{std::move(device)}, world_{world}, side_{cuda::make_stream(), cuda::make_event()} {}

void Group::connect(Seconds deadline) {
  if (world_.size == 1 || world_.is_fake) return;
  registers_buffers_ = turn_off_registration();
  const std::string own_id = world_.rank == 0 ? nccl::make_id() : "";
  const auto channel = std::make_shared<Channel>(world_, deadline);
  try {
    nccl_ = create_within(deadline, *channel, channel->gather(own_id).front(), world_,
                          device_->ordinal());
  } catch (const std::exception& error) {
    channel->fail(error.what());
    throw;
  }
  channel_ = channel;
  start_guard();
}

void Group::borrow(ncclComm*& communicator, Seconds deadline) {
  if (world_.size == 1) return;
  registers_buffers_ = turn_off_registration();
  Invitation own{};
  gethostname(own.host.data(), own.host.size() - 1);
  ranks::Socket listener;
  if (world_.rank == 0) {
    listener = ranks::Socket::listen(0, false);
    own.port = listener.port();
    own.job = std::random_device{}();
  }
  const cuda::Pinned memory = cuda::make_pinned(sizeof own);
  const Invitation& first = *new (memory.get()) Invitation{own};
  nccl::enqueue(communicator,
                {Collective::Kind::broadcast, memory.get(), memory.get(), sizeof own, DType::byte},
                device_->stream());
  device_->waiter().wait_for_stream();
  if (first.host != own.host) world_.host = first.host.data();
  world_.port = first.port;
  world_.job = std::to_string(first.job);
  channel_ = std::make_shared<Channel>(world_, deadline, std::move(listener));
  nccl_ = communicator;
  lender_ = &communicator;
  start_guard();
}

// The failure is noted before the abort, so whoever sees an aborted kernel's results sees it too.
void Group::start_guard() {
  guard_ = std::jthread{[this, channel = channel_.load()](const std::stop_token& stop) {
    while (!channel->await_failure(stop.stop_requested() ? 0ms : ranks::tick)) {
      if (stop.stop_requested()) return;
      const std::string error = nccl::asynchronous_error(nccl_);
      // A lost rank is the usual cause, and the Channel can name it.
      if (!error.empty() && !channel->await_failure(10 * ranks::tick)) fail("NCCL: " + error);
    }
    // No NCCL call begins from now on. One that does not return is waiting for this abort.
    if (inside_nccl_.try_lock_for(1s)) inside_nccl_.unlock();
    aborted_ = true;
    cuda::clean_up_on(device_->ordinal(), [this] { nccl::abort(nccl_); });
  }};
}

void Group::close(bool after_error) noexcept {
  const std::lock_guard iteration_turn{device_->iteration_turn()};
  const std::lock_guard turn{device_->turn()};
  const record::Mute mute;
  // The lender of a communicator may still need it.
  if (after_error && lender_ == nullptr) fail("it is ending with an exception");
  release();
  is_open_ = false;
  if (nccl_ == nullptr) return;
  cuda::clean_up_on(device_->ordinal(), [this] { device_->waiter().wait_for_stream(); });
  guard_ = {};
  cuda::clean_up_on(device_->ordinal(), [this] {
    if (!aborted_ && lender_ == nullptr) nccl::destroy(nccl_);
    if (!aborted_) return;
    if (lender_ != nullptr) *lender_ = nullptr;
    try {
      poll();
    } catch (const RankError& failure) {
      device_->waiter().condemn(failure);  // What the aborted kernels wrote must never be read.
    }
  });
  nccl_ = nullptr;
  channel_.store(nullptr);
}

void Group::require_open() const {
  if (!is_open_) throw UsageError{"the Communicator is gone"};
}

void Group::enqueue(const Collective& collective, cudaStream_t stream) {
  require_open();
  if (nccl_ == nullptr) return enqueue_alone(collective, stream);
  const std::lock_guard lock{inside_nccl_};
  poll();
  try {
    nccl::enqueue(nccl_, collective, stream);
  } catch (const RankError& error) {
    fail(error.what());
    poll();
    throw;
  }
}

// Values keep their size, so a fake rank's sum is not multiplied.
void Group::enqueue_alone(const Collective& collective, cudaStream_t stream) const {
  const std::size_t bytes = collective.count * size_of(collective.dtype);
  const auto copy = [&](int to_part, int from_part) {
    void* to = static_cast<std::byte*>(collective.to) + to_part * bytes;
    const void* from = static_cast<const std::byte*>(collective.from) + from_part * bytes;
    if (to == from) return;
    cuda::check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream),
                "run a collective");
  };
  if (collective.kind == Collective::Kind::reduce_scatter) copy(0, world_.rank);
  if (collective.kind != Collective::Kind::all_gather) return;
  for (int rank = 0; rank < world_.size; ++rank) copy(rank, 0);
}

std::vector<std::string> Group::agree(const std::string& statement) {
  require_open();
  if (const auto channel = channel_.load()) return channel->gather(statement);
  return {static_cast<std::size_t>(world_.size), statement};
}

void Group::poll() const {
  if (const auto channel = channel_.load()) channel->poll();
}

void Group::fail(const std::string& reason) noexcept {
  try {
    if (const auto channel = channel_.load()) channel->fail(reason);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the others will see this process end.
  }
}

void Group::before_pause() const {
  if (!registers_buffers_ || !is_open_) return;
  throw UsageError{
      "memory cannot be paused under NCCL_GRAPH_REGISTER=1: the next replay would hang"};
}

}  // namespace stepgraph::detail

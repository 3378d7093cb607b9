#include "ranks/group.hpp"

#include <fmt/format.h>

#include <cstdlib>

#include "ranks/invitation.hpp"
#include "record/watch.hpp"

namespace stepgraph::detail {
namespace {

using ranks::Collective;
using ranks::Connection;
namespace nccl = ranks::nccl;

/// NCCL would register a captured collective's buffers, and hang once a pause had remapped them.
/// Returns whether the user has asked for that all the same.
bool turn_off_registration() noexcept {
  constexpr const char* name = "NCCL_GRAPH_REGISTER";
  const char* chosen = std::getenv(name);
  if (chosen == nullptr) setenv(name, "0", 0);
  return chosen != nullptr && std::string_view{chosen} != "0";
}

// NCCL reads the variable once in a process, and the program may use NCCL before it makes a
// Communicator. So this is done at load, when no thread of NCCL can be reading the environment.
[[maybe_unused]] const bool registered_at_load = turn_off_registration();

/// Groups are made by all their ranks together, so no two ranks number them in opposite orders.
std::uint64_t next_group_number() {
  static std::atomic<std::uint64_t> made{0};
  return ++made;
}

void copy_on_device(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  if (to == from) return;
  cuda::check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream),
              "run a collective");
}

}  // namespace

/// What a Communicator shares with all its sub-groups, until the last of them is gone.
struct Group::Job {
  Job(const World& world, Seconds deadline, ranks::Socket listener = {})
      : channel{world, deadline, std::move(listener)} {}

  ranks::Channel channel;
  bool is_borrowed = false;
  /// NCCL's end waits for the other ranks of a machine, which may be ending another group first.
  std::vector<std::unique_ptr<Connection>> ending;
};

Group::Group(std::shared_ptr<Device> device)
    : Participant{next_group_number()},
      device_{std::move(device)},
      side_{cuda::make_stream(), cuda::make_event()} {}

void Group::connect(const World& world, Seconds deadline) {
  if (world.rank < 0 || world.rank >= world.size) {
    throw UsageError{fmt::format("a world of {} has no rank {}", world.size, world.rank)};
  }
  membership_ = ranks::Membership::whole_job(world.rank, world.size);
  if (world.size == 1 || world.is_fake) return;
  registers_buffers_ = turn_off_registration();
  const std::string own_id = world.rank == 0 ? nccl::make_id() : "";
  const auto job = std::make_shared<Job>(world, deadline);
  connection_ = Connection::create(job->channel.gather(own_id).front(), world, device_->ordinal(),
                                   job->channel);
  job_ = job;
}

void Group::borrow(ncclComm*& communicator, Seconds deadline) {
  const auto give_up = [deadline, began = std::chrono::steady_clock::now()] {
    if (std::chrono::steady_clock::now() - began < deadline) return;
    throw RankError{
        fmt::format("the borrowed communicator was not ready within {:g} s", deadline.count()), -1};
  };
  const auto [rank, size, device] = nccl::place_of(communicator, give_up);
  if (device != device_->ordinal()) {
    throw UsageError{
        fmt::format("the borrowed communicator is of GPU {}, not {}", device, device_->ordinal())};
  }
  membership_ = ranks::Membership::whole_job(rank, size);
  if (size == 1) return;
  registers_buffers_ = turn_off_registration();
  const ranks::Environment environment;
  ranks::Socket listener;
  const cuda::Pinned memory = cuda::make_pinned(sizeof(ranks::Invitation));
  auto* invitation = new (memory.get()) ranks::Invitation{};
  if (rank == 0) *invitation = ranks::invite(environment, listener);
  const Collective broadcast{Collective::Kind::broadcast, invitation, invitation,
                             sizeof *invitation, DType::byte};
  nccl::enqueue(communicator, broadcast, device_->stream(), give_up);
  device_->waiter().wait_for_stream();
  const auto job = std::make_shared<Job>(ranks::accept(*invitation, environment, rank, size),
                                         deadline, std::move(listener));
  job->is_borrowed = true;
  connection_ = std::make_unique<Connection>(communicator, true, device, job->channel);
  lender_ = &communicator;
  job_ = job;
}

// It is a communicator of its own and no split of NCCL's, so it owes nothing to its parent's life.
void Group::split_from(Group& parent, const std::vector<int>& members) {
  const std::shared_ptr<Job> job = parent.job_;
  if (!parent.connection_) {
    membership_ = ranks::select_members(parent.membership_, members);
    job_ = job;
    return;
  }
  // NCCL's start may wait for the device, and would not notice a lost rank.
  device_->waiter().wait_for_stream();
  ranks::SubGroup group = ranks::split(job->channel, parent.membership_, members, nccl::make_id);
  membership_ = std::move(group.membership);
  if (size() == 1) {
    job_ = job;  // It has nobody to agree with, but shares the job's failures.
    return;
  }
  registers_buffers_ = parent.registers_buffers_;
  World world;
  world.rank = rank();
  world.size = size();
  connection_ = Connection::create(group.invitation, world, device_->ordinal(), job->channel);
  job_ = job;
}

void Group::close(bool after_error) noexcept {
  constexpr Seconds usual_end{5};
  const std::lock_guard iteration_turn{device_->iteration_turn()};
  const std::lock_guard turn{device_->turn()};
  const record::Mute mute;
  const std::shared_ptr<Job> job = job_;
  // The lender of a communicator may still need it.
  if (after_error && job && !job->is_borrowed) fail("it is ending with an exception");
  release();
  is_open_ = false;
  if (!connection_) return job_.store(nullptr);
  cuda::clean_up_on(device_->ordinal(), [this] { device_->waiter().wait_for_stream(); });
  cuda::clean_up_on(device_->ordinal(), [&] {
    job->channel.leave(membership_.name);
    if (!connection_->begin_end()) return;
    if (lender_ != nullptr) *lender_ = nullptr;
    try {
      poll();
    } catch (const RankError& failure) {
      device_->waiter().condemn(failure);  // What the aborted kernels wrote must never be read.
    }
  });
  cuda::clean_up_on(device_->ordinal(), [&] {
    if (!connection_->await_end(usual_end)) job->ending.push_back(std::move(connection_));
    std::erase_if(job->ending, [](const auto& other) { return other->await_end({}); });
  });
  connection_.reset();
  job_.store(nullptr);
}

void Group::require_open() const {
  if (!is_open_) throw UsageError{"the Communicator is gone"};
}

// Values keep their size, so a fake rank's sum is not multiplied.
void Group::enqueue(const Collective& collective, cudaStream_t stream) {
  require_open();
  if (connection_) return connection_->enqueue(collective, stream);
  const std::size_t bytes = collective.count * size_of(collective.dtype);
  const auto copy = [&](int to_part, int from_part) {
    copy_on_device(static_cast<std::byte*>(collective.to) + to_part * bytes,
                   static_cast<const std::byte*>(collective.from) + from_part * bytes, bytes,
                   stream);
  };
  if (collective.kind == Collective::Kind::reduce_scatter) copy(0, rank());
  if (collective.kind != Collective::Kind::all_gather) return;
  for (int part = 0; part < size(); ++part) copy(part, 0);
}

void Group::enqueue(const ranks::Transfer& transfer, cudaStream_t stream) {
  require_open();
  const auto& [sent, received] = transfer;
  if (connection_ && !(sent && sent->peer == rank())) return connection_->enqueue(transfer, stream);
  if (!sent || !received) return;
  copy_on_device(received->data, sent->data, std::min(sent->bytes(), received->bytes()), stream);
}

std::vector<std::string> Group::agree(const std::string& statement) {
  require_open();
  if (connection_) return job_.load()->channel.gather(statement, membership_.name);
  return {membership_.job_ranks.size(), statement};
}

void Group::poll() const {
  if (const auto job = job_.load()) job->channel.poll();
}

void Group::fail(const std::string& reason) noexcept {
  try {
    if (const auto job = job_.load()) job->channel.fail(reason);
  } catch (...) {  // NOLINT(bugprone-empty-catch): the others will see this process end.
  }
}

void Group::before_pause() const {
  if (!registers_buffers_ || !is_open_) return;
  throw UsageError{
      "memory cannot be paused under NCCL_GRAPH_REGISTER=1: the next replay would hang"};
}

}  // namespace stepgraph::detail

#include <fmt/format.h>

#include <array>
#include <exception>

#include "cuda/driver.hpp"
#include "memory/frame/body_run.hpp"
#include "ranks/group.hpp"
#include "ranks/launcher.hpp"
#include "record/graph_reader.hpp"
#include "record/watch.hpp"
#include "tensor/internals.hpp"

namespace stepgraph {
namespace {

using detail::Group;
using ranks::Collective;
using Kind = Collective::Kind;

/// As audits name it, such as `all_reduce(from, to, count, type, operation or root)`.
trace::Event describe(const Collective& collective) {
  constexpr std::array signatures{"_Z10all_reducePKvPvlll", "_Z14reduce_scatterPKvPvlll",
                                  "_Z10all_gatherPKvPvlll", "_Z9broadcastPKvPvlll"};
  const auto& [kind, from, to, count, dtype, how, root] = collective;
  return record::describe_call(
      signatures.at(static_cast<std::size_t>(kind)),
      {reinterpret_cast<std::uintptr_t>(from), reinterpret_cast<std::uintptr_t>(to), count,
       static_cast<std::uint64_t>(dtype),
       kind == Kind::broadcast ? static_cast<std::uint64_t>(root)
                               : static_cast<std::uint64_t>(how)});
}

struct Request {
  Kind kind;
  const AnyTensor& to;
  const AnyTensor& from;
  Reduce how = Reduce::sum;
  int root = 0;
  bool overlaps = false;
};

void check_request(const Group& group, const Request& request) {
  const int size = group.world().size;
  const bool scatters = request.kind == Kind::reduce_scatter;
  const std::int64_t whole = (scatters ? request.from : request.to).size();
  const std::int64_t part = (scatters ? request.to : request.from).size();
  if ((scatters || request.kind == Kind::all_gather) && whole != part * size) {
    throw UsageError{fmt::format("{} ranks with {} elements each need a tensor of {}, not of {}",
                                 size, part, part * size, whole)};
  }
  if (request.to.dtype() != request.from.dtype()) {
    throw UsageError{"a collective's tensors must have the same element type"};
  }
  if (request.root < 0 || request.root >= size) {
    throw UsageError{fmt::format("there is no rank {} to broadcast from", request.root)};
  }
}

void check_place(const Group& group, const Queue& queue, const detail::BodyRun* body) {
  if (queue.device() != group.device().ordinal() ||
      (body != nullptr && &body->device() != &group.device())) {
    throw UsageError{"a Communicator works only with the Context for which it was made"};
  }
  if (body != nullptr && body->is_in_arm()) {
    throw UsageError{
        "a collective cannot be inside a branch: CUDA has no place for its nodes there"};
  }
}

void issue(const std::shared_ptr<Group>& group, Queue& queue, const Request& request) {
  if (!request.to || !request.from) throw UsageError{"a collective's tensor has no memory"};
  check_request(*group, request);
  QueueInternals::call(queue, {request.from}, {request.to}, [&](cudaStream_t stream) {
    detail::BodyRun* body = detail::BodyRun::here().body;
    check_place(*group, queue, body);
    const auto count = static_cast<std::size_t>(std::min(request.from.size(), request.to.size()));
    const Collective collective{request.kind,       request.from.data(), request.to.data(), count,
                                request.to.dtype(), request.how,         request.root};
    if (request.overlaps) {
      cuda::order_after(group->side().stream.get(), stream, group->side().event);
      stream = group->side().stream.get();
    }
    const auto enqueue = [&] { group->enqueue(collective, stream); };
    if (body == nullptr) return enqueue();
    const record::Mute mute;
    body->run_collective(group, stream, describe(collective), enqueue);
  });
}

std::shared_ptr<Group> make_group(Context& context, const World& world, Seconds deadline) {
  if (!(deadline.count() > 0)) throw UsageError{"a deadline must be more than 0 s"};
  if (world.rank < 0 || world.rank >= world.size) {
    throw UsageError{fmt::format("a world of {} has no rank {}", world.size, world.rank)};
  }
  auto group = std::make_shared<Group>(ContextInternals::device(context), world);
  group->device().waiter().add(group);
  return group;
}

}  // namespace

int World::device() const { return ranks::choose_device(*this, cuda::device_count()); }

Communicator::Communicator(Context& context, const World& world, Seconds deadline)
    : exceptions_{std::uncaught_exceptions()} {
  const detail::HostCall scope{*ContextInternals::device(context), "making a Communicator"};
  group_ = make_group(context, world, deadline);
  group_->connect(deadline);
}

Communicator::Communicator(Context& context, ncclComm*& borrowed, Seconds deadline)
    : exceptions_{std::uncaught_exceptions()} {
  const detail::HostCall scope{*ContextInternals::device(context), "making a Communicator"};
  if (borrowed == nullptr) throw UsageError{"the borrowed NCCL communicator is null"};
  const auto [rank, size, device] = ranks::nccl::place_of(borrowed);
  if (device != context.device()) {
    throw UsageError{
        fmt::format("the borrowed communicator is of GPU {}, not {}", device, context.device())};
  }
  World world;
  world.rank = rank;
  world.size = size;
  group_ = make_group(context, world, deadline);
  group_->borrow(borrowed, deadline);
}

Communicator::~Communicator() { group_->close(std::uncaught_exceptions() > exceptions_); }

int Communicator::rank() const { return group_->world().rank; }

int Communicator::size() const { return group_->world().size; }

void Communicator::all_reduce(Queue& queue, const AnyTensor& tensor, Reduce how) {
  issue(group_, queue, {Kind::all_reduce, tensor, tensor, how});
}

void Communicator::reduce_scatter(Queue& queue, const AnyTensor& to, const AnyTensor& from,
                                  Reduce how) {
  issue(group_, queue, {Kind::reduce_scatter, to, from, how});
}

void Communicator::all_gather(Queue& queue, const AnyTensor& to, const AnyTensor& from) {
  issue(group_, queue, {Kind::all_gather, to, from});
}

void Communicator::broadcast(Queue& queue, const AnyTensor& tensor, int root) {
  issue(group_, queue, {.kind = Kind::broadcast, .to = tensor, .from = tensor, .root = root});
}

Overlap Communicator::overlap(Queue& queue) { return {group_, queue}; }

std::vector<std::string> Communicator::gather(const std::string& bytes) {
  constexpr std::size_t most_bytes = 4096;
  const detail::HostCall scope{group_->device(), "Communicator::gather"};
  if (bytes.size() > most_bytes) {
    throw UsageError{
        fmt::format("gather takes at most {} bytes, not {}", most_bytes, bytes.size())};
  }
  // The verb tells this from a step's own agreements.
  const std::string verb = "gathers ";
  std::vector<std::string> all = group_->agree(verb + bytes);
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    if (!all[rank].starts_with(verb)) throw detail::out_of_step("gathers", all[rank], rank);
    all[rank].erase(0, verb.size());
  }
  return all;
}

Overlap::Overlap(std::shared_ptr<Group> group, Queue& queue)
    : group_{std::move(group)}, queue_{&queue} {}

// In a capture, a join that fails here fails the capture.
Overlap::~Overlap() {
  if (group_) cuda::clean_up_on(group_->device().ordinal(), [this] { join(); });
}

void Overlap::all_reduce(const AnyTensor& tensor, Reduce how) {
  if (!group_) throw UsageError{"the Overlap was moved from"};
  issue(group_, *queue_,
        {.kind = Kind::all_reduce, .to = tensor, .from = tensor, .how = how, .overlaps = true});
  in_flight_.push_back(tensor);
}

void Overlap::join() {
  if (in_flight_.empty()) return;
  queue_->call({}, {}, [this](cudaStream_t stream) {
    cuda::order_after(stream, group_->side().stream.get(), group_->side().event);
  });
  in_flight_.clear();
}

}  // namespace stepgraph

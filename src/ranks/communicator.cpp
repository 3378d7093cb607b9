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
using ranks::Transfer;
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

/// Such as `send(from, count, type, rank)`.
trace::Event describe(const Transfer& transfer) {
  const auto words = [](const std::optional<Transfer::Leg>& given) {
    const Transfer::Leg leg = given.value_or(Transfer::Leg{});
    return std::array<std::uint64_t, 4>{reinterpret_cast<std::uintptr_t>(leg.data), leg.count,
                                        static_cast<std::uint64_t>(leg.dtype),
                                        static_cast<std::uint64_t>(leg.peer)};
  };
  const auto out = words(transfer.sent);
  const auto in = words(transfer.received);
  if (!transfer.sent) return record::describe_call("_Z7receivePvlll", {in[0], in[1], in[2], in[3]});
  if (!transfer.received) {
    return record::describe_call("_Z4sendPKvlll", {out[0], out[1], out[2], out[3]});
  }
  return record::describe_call("_Z12send_receivePKvlllPvlll",
                               {out[0], out[1], out[2], out[3], in[0], in[1], in[2], in[3]});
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
  const int size = group.size();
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

bool share_memory(const void* one, std::size_t one_bytes, const void* other,
                  std::size_t other_bytes) {
  const auto first = reinterpret_cast<std::uintptr_t>(one);
  const auto second = reinterpret_cast<std::uintptr_t>(other);
  return first < second + other_bytes && second < first + one_bytes;
}

void check_in_place(const Group& group, const Collective& collective) {
  const bool scatters = collective.kind == Kind::reduce_scatter;
  if (!scatters && collective.kind != Kind::all_gather) return;
  const std::size_t bytes = collective.count * size_of(collective.dtype);
  const auto* whole = static_cast<const std::byte*>(scatters ? collective.from : collective.to);
  const void* part = scatters ? collective.to : collective.from;
  if (part == whole + group.rank() * bytes) return;
  if (!share_memory(whole, bytes * group.size(), part, bytes)) return;
  throw UsageError{fmt::format(
      "a collective's part may lie inside the whole only as this rank's slice, from element {}",
      group.rank() * collective.count)};
}

void check_transfer(const Group& group, const Transfer& transfer) {
  const auto& [sent, received] = transfer;
  int own_legs = 0;
  for (const auto& leg : {sent, received}) {
    if (!leg) continue;
    if (leg->peer < 0 || leg->peer >= group.size()) {
      throw UsageError{fmt::format("a group of {} has no rank {}", group.size(), leg->peer)};
    }
    own_legs += leg->peer == group.rank() ? 1 : 0;
  }
  if (own_legs == 1) {
    throw UsageError{"a rank can send to itself only in a send_receive that also receives it"};
  }
  if (!sent || !received) return;
  if (own_legs == 2 && (sent->count != received->count || sent->dtype != received->dtype)) {
    throw UsageError{"a rank that sends to itself must receive the same count and element type"};
  }
  if (share_memory(sent->data, sent->bytes(), received->data, received->bytes())) {
    throw UsageError{"the tensors of a send_receive must not overlap"};
  }
}

void check_place(const Group& group, const Queue& queue) {
  const detail::BodyRun* body = detail::BodyRun::here().body;
  if (queue.device() != group.device().ordinal() ||
      (body != nullptr && &body->device() != &group.device())) {
    throw UsageError{"a Communicator works only with the Context for which it was made"};
  }
  if (body != nullptr && body->is_in_arm()) {
    throw UsageError{
        "a collective cannot be inside a branch: CUDA has no place for its nodes there"};
  }
}

template <class Work>
void submit(const std::shared_ptr<Group>& group, const Work& work, cudaStream_t stream) {
  detail::BodyRun* body = detail::BodyRun::here().body;
  const auto enqueue = [&] { group->enqueue(work, stream); };
  if (body == nullptr) return enqueue();
  const record::Mute mute;
  body->run_collective(group, stream, describe(work), enqueue);
}

void issue(const std::shared_ptr<Group>& group, Queue& queue, const Request& request) {
  if (!request.to || !request.from) throw UsageError{"a collective's tensor has no memory"};
  check_request(*group, request);
  QueueInternals::call(queue, {request.from}, {request.to}, [&](cudaStream_t stream) {
    check_place(*group, queue);
    const auto count = static_cast<std::size_t>(std::min(request.from.size(), request.to.size()));
    const Collective collective{request.kind,       request.from.data(), request.to.data(), count,
                                request.to.dtype(), request.how,         request.root};
    check_in_place(*group, collective);
    if (request.overlaps) {
      cuda::order_after(group->side().stream.get(), stream, group->side().event);
      stream = group->side().stream.get();
    }
    submit(group, collective, stream);
  });
}

/// A null tensor is a leg that is left out.
void transfer(const std::shared_ptr<Group>& group, Queue& queue, const AnyTensor* sent, int to,
              const AnyTensor* received, int from) {
  if ((sent != nullptr && !*sent) || (received != nullptr && !*received)) {
    throw UsageError{"a tensor to send or receive has no memory"};
  }
  const auto leg = [](const AnyTensor* tensor, int peer) -> std::optional<Transfer::Leg> {
    if (tensor == nullptr) return std::nullopt;
    return Transfer::Leg{tensor->data(), static_cast<std::size_t>(tensor->size()), tensor->dtype(),
                         peer};
  };
  const auto work = [&](cudaStream_t stream) {
    check_place(*group, queue);
    const Transfer both{leg(sent, to), leg(received, from)};
    check_transfer(*group, both);
    submit(group, both, stream);
  };
  if (sent == nullptr) return QueueInternals::call(queue, {}, {*received}, work);
  if (received == nullptr) return QueueInternals::call(queue, {*sent}, {}, work);
  QueueInternals::call(queue, {*sent}, {*received}, work);
}

std::shared_ptr<Group> make_group(std::shared_ptr<detail::Device> device) {
  auto group = std::make_shared<Group>(std::move(device));
  group->device().waiter().add(group);
  return group;
}

void check_deadline(Seconds deadline) {
  if (!(deadline.count() > 0)) throw UsageError{"a deadline must be more than 0 s"};
}

}  // namespace

int World::device() const { return ranks::choose_device(*this, cuda::device_count()); }

Communicator::Communicator(Context& context, const World& world, Seconds deadline)
    : exceptions_{std::uncaught_exceptions()} {
  const detail::HostCall scope{*ContextInternals::device(context), "making a Communicator"};
  check_deadline(deadline);
  group_ = make_group(ContextInternals::device(context));
  group_->connect(world, deadline);
}

Communicator::Communicator(Context& context, ncclComm*& borrowed, Seconds deadline)
    : exceptions_{std::uncaught_exceptions()} {
  const detail::HostCall scope{*ContextInternals::device(context), "making a Communicator"};
  if (borrowed == nullptr) throw UsageError{"the borrowed NCCL communicator is null"};
  check_deadline(deadline);
  group_ = make_group(ContextInternals::device(context));
  group_->borrow(borrowed, deadline);
}

Communicator::Communicator(Communicator& parent, const std::vector<int>& members)
    : exceptions_{std::uncaught_exceptions()} {
  detail::Device& device = parent.group_->device();
  const detail::HostCall scope{device, "making a Communicator"};
  group_ = make_group(device.shared_from_this());
  group_->split_from(*parent.group_, members);
}

Communicator::~Communicator() { group_->close(std::uncaught_exceptions() > exceptions_); }

int Communicator::rank() const { return group_->rank(); }

int Communicator::size() const { return group_->size(); }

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

void Communicator::send(Queue& queue, const AnyTensor& tensor, int to) {
  transfer(group_, queue, &tensor, to, nullptr, 0);
}

void Communicator::receive(Queue& queue, const AnyTensor& tensor, int from) {
  transfer(group_, queue, nullptr, 0, &tensor, from);
}

void Communicator::send_receive(Queue& queue, const AnyTensor& sent, int to,
                                const AnyTensor& received, int from) {
  transfer(group_, queue, &sent, to, &received, from);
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
    if (!all[rank].starts_with(verb)) {
      throw detail::out_of_step("gathers", all[rank], group_->job_rank(rank));
    }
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

void Overlap::reduce_scatter(const AnyTensor& to, const AnyTensor& from, Reduce how) {
  if (!group_) throw UsageError{"the Overlap was moved from"};
  issue(group_, *queue_,
        {.kind = Kind::reduce_scatter, .to = to, .from = from, .how = how, .overlaps = true});
  in_flight_.insert(in_flight_.end(), {to, from});
}

void Overlap::join() {
  if (in_flight_.empty()) return;
  queue_->call({}, {}, [this](cudaStream_t stream) {
    cuda::order_after(stream, group_->side().stream.get(), group_->side().event);
  });
  in_flight_.clear();
}

}  // namespace stepgraph

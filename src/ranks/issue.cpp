#include "ranks/issue.hpp"

#include <fmt/format.h>

#include <array>

#include "memory/frame/body_run.hpp"
#include "record/graph_reader.hpp"
#include "record/watch.hpp"
#include "tensor/internals.hpp"

namespace stepgraph::ranks {
namespace {

using detail::Group;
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

}  // namespace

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
  // NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): every caller gives at least one leg.
  if (sent == nullptr) return QueueInternals::call(queue, {}, {*received}, work);
  if (received == nullptr) return QueueInternals::call(queue, {*sent}, {}, work);
  QueueInternals::call(queue, {*sent}, {*received}, work);
}

}  // namespace stepgraph::ranks

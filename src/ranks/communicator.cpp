#include <fmt/format.h>

#include <exception>

#include "cuda/driver.hpp"
#include "memory/frame/body_run.hpp"
#include "ranks/issue.hpp"
#include "ranks/launcher.hpp"
#include "tensor/internals.hpp"

namespace stepgraph {
namespace {

using detail::Group;
using ranks::issue;
using ranks::transfer;
using Kind = ranks::Collective::Kind;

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

// NCCL collectives inside a step. Link stepgraph::ranks.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "stepgraph/context.hpp"
#include "stepgraph/world.hpp"

struct ncclComm;  // NOLINT(readability-identifier-naming): NCCL's own.

namespace stepgraph {

namespace detail {
class Group;
}  // namespace detail

/// How a reduction combines the ranks' tensors, element by element: their `sum`, `mean`, `max` or
/// `min`.
enum class Reduce { sum, mean, max, min };

/// Reductions that run beside a queue's later work, until `join()`, which the destructor also
/// calls. It keeps their tensors until then, so unlike a Fork it does not hold up memory's reuse.
class Overlap {
 public:
  Overlap(Overlap&&) noexcept = default;
  ~Overlap();

  /// As `Communicator::all_reduce`. It starts after the queue's work so far. Leave `tensor` alone
  /// until the join.
  void all_reduce(const AnyTensor& tensor, Reduce how = Reduce::sum);
  /// As `Communicator::reduce_scatter`. Leave both tensors alone until the join.
  void reduce_scatter(const AnyTensor& to, const AnyTensor& from, Reduce how = Reduce::sum);
  /// Makes the queue's later work wait for the reductions so far, with no wait on the host. More
  /// may be started afterwards.
  void join();

 private:
  friend class Communicator;

  Overlap(std::shared_ptr<detail::Group> group, Queue& queue);

  std::shared_ptr<detail::Group> group_;
  Queue* queue_;
  std::vector<AnyTensor> in_flight_;
};

/// A group of ranks. A Step whose body uses one agrees with the other ranks before every warm-up,
/// capture and audit, and each wait of its Context throws RankError once a rank is lost. Its
/// collectives, sends and receives run in the order of the queue that they are given, inside a step
/// or outside, but not inside a branch. All ranks must call the same collectives in the same order.
/// See docs/ranks.md.
class Communicator {
 public:
  /// How long ranks wait for each other on the host: at the start, and at each agreement.
  static constexpr Seconds default_deadline{600};

  /// Waits for all ranks, or throws RankError with those that are missing.
  Communicator(Context& context, const World& world, Seconds deadline = default_deadline);
  /// Borrows an `ncclComm_t`, on all of its ranks together. The variable must outlive this object.
  /// After a failure NCCL's communicator is aborted, and the destructor sets the variable to null.
  Communicator(Context& context, ncclComm*& borrowed, Seconds deadline = default_deadline);
  /// A sub-group. All ranks of `parent` make one together. Each lists the group that it is in, as
  /// ranks of `parent` in the order of their new ranks. Lists that do not fit together throw
  /// UsageError on every rank. It has its parent's Context and deadline, and may outlive it.
  Communicator(Communicator& parent, const std::vector<int>& members);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  /// First destroys the graphs that use it. Their steps then refuse to run.
  ~Communicator();

  /// This process's number in this group, from 0. In a sub-group it may differ from `World::rank`.
  int rank() const;
  /// The number of ranks in this group.
  int size() const;

  /// Replaces `tensor`, on every rank, with the reduction of all ranks' tensors.
  void all_reduce(Queue& queue, const AnyTensor& tensor, Reduce how = Reduce::sum);
  /// Reduces `from` over all ranks, and leaves slice number `rank()` of the result in `to`. `from`
  /// has `size()` times the elements of `to`, which may be this rank's slice of it.
  void reduce_scatter(Queue& queue, const AnyTensor& to, const AnyTensor& from,
                      Reduce how = Reduce::sum);
  /// Fills `to` with every rank's `from`, in order of rank. `to` has `size()` times the elements of
  /// `from`, which may be this rank's slice of it.
  void all_gather(Queue& queue, const AnyTensor& to, const AnyTensor& from);
  /// Replaces `tensor`, on every rank, with that of the rank `root`.
  void broadcast(Queue& queue, const AnyTensor& tensor, int root = 0);
  /// Sends to the rank `to`. The queue waits until that rank receives as many elements, of the same
  /// type.
  void send(Queue& queue, const AnyTensor& tensor, int to);
  /// Fills `tensor` with what the rank `from` sends. The queue waits until that has arrived.
  void receive(Queue& queue, const AnyTensor& tensor, int from);
  /// A send and a receive at once, so the ranks of a ring do not wait for each other. The tensors
  /// must not overlap.
  void send_receive(Queue& queue, const AnyTensor& sent, int to, const AnyTensor& received,
                    int from);
  /// For reductions that run beside the later work of `queue`, which must outlive the result.
  [[nodiscard]] Overlap overlap(Queue& queue);

  /// On the host, outside a body: returns every rank's `bytes`, of at most 4 KiB, in order of rank.
  std::vector<std::string> gather(const std::string& bytes);

 private:
  std::shared_ptr<detail::Group> group_;
  int exceptions_ = 0;
};

}  // namespace stepgraph

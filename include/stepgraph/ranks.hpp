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

enum class Reduce { sum, mean, max, min };

/// Reductions that run beside a queue's later work, until `join()`, which the destructor also
/// calls. It keeps their tensors until then, so unlike a Fork it does not hold up memory's reuse.
class Overlap {
 public:
  Overlap(Overlap&&) noexcept = default;
  ~Overlap();

  /// Starts after the queue's work so far. Leave `tensor` alone until the join.
  void all_reduce(const AnyTensor& tensor, Reduce how = Reduce::sum);
  /// The same for both tensors, which are as in `Communicator::reduce_scatter`.
  void reduce_scatter(const AnyTensor& to, const AnyTensor& from, Reduce how = Reduce::sum);
  void join();

 private:
  friend class Communicator;

  Overlap(std::shared_ptr<detail::Group> group, Queue& queue);

  std::shared_ptr<detail::Group> group_;
  Queue* queue_;
  std::vector<AnyTensor> in_flight_;
};

/// A group of ranks. A Step whose body uses one agrees with the other ranks before every warm-up,
/// capture and audit, and each wait of its Context throws RankError once a rank is lost.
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

  int rank() const;
  int size() const;

  /// These run in the queue's order, inside a step or outside, but not inside a branch.
  void all_reduce(Queue& queue, const AnyTensor& tensor, Reduce how = Reduce::sum);
  /// `from` has `size()` times the elements of `to`, which may be this rank's slice of it.
  void reduce_scatter(Queue& queue, const AnyTensor& to, const AnyTensor& from,
                      Reduce how = Reduce::sum);
  /// `to` has `size()` times the elements of `from`, which may be this rank's slice of it.
  void all_gather(Queue& queue, const AnyTensor& to, const AnyTensor& from);
  void broadcast(Queue& queue, const AnyTensor& tensor, int root = 0);
  /// The queue waits until the other rank receives as many elements, of the same type.
  void send(Queue& queue, const AnyTensor& tensor, int to);
  void receive(Queue& queue, const AnyTensor& tensor, int from);
  /// Both at once, so the ranks of a ring do not wait for each other. The tensors must not overlap.
  void send_receive(Queue& queue, const AnyTensor& sent, int to, const AnyTensor& received,
                    int from);
  [[nodiscard]] Overlap overlap(Queue& queue);

  /// On the host, outside a body: returns every rank's `bytes`, of at most 4 KiB, in order of rank.
  std::vector<std::string> gather(const std::string& bytes);

 private:
  std::shared_ptr<detail::Group> group_;
  int exceptions_ = 0;
};

}  // namespace stepgraph

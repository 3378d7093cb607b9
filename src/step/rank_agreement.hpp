// How a step keeps in step with the other ranks.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "cuda/waiter.hpp"
#include "stepgraph/step.hpp"

namespace stepgraph::detail {

class RankAgreement;

/// The error for a `rank` whose statement shows that it is doing something else.
RankError out_of_step(const std::string& own, const std::string& other, int rank);

/// This process's place in a group of ranks. A step learns of one when its body uses it. Apart from
/// those of Alarm, calls need the device's turn.
class Participant : public cuda::Alarm {
 public:
  /// A step agrees with its participants by rising `order`, whichever its body used first. Ranks
  /// that took them in opposite orders would wait for each other.
  explicit Participant(std::uint64_t order = 0) : order_{order} {}

  /// Returns every rank's statement, in order of rank. Throws RankError.
  virtual std::vector<std::string> agree(const std::string& statement) = 0;
  /// The number by which errors name a `rank` of this group.
  virtual int job_rank(int rank) const { return rank; }
  /// Destroys the graphs of every step that has used this, which then refuse to run.
  void release() noexcept;

 private:
  friend class RankAgreement;

  std::uint64_t order_;
  std::set<RankAgreement*> users_;
};

/// A step's dealings with all of its participants. With none, every call does nothing. Calls, and
/// the destructor, need the device's turn.
class RankAgreement {
 public:
  /// `on_release` must not throw.
  explicit RankAgreement(std::function<void()> on_release) : on_release_{std::move(on_release)} {}
  RankAgreement(const RankAgreement&) = delete;
  RankAgreement& operator=(const RankAgreement&) = delete;
  ~RankAgreement() { clear(); }

  void add(const std::shared_ptr<Participant>& participant);
  void clear() noexcept;
  bool empty() const { return participants_.empty(); }

  /// Throws RankError unless every rank does `action`, such as "captures iteration 3".
  void require_same(const std::string& action);
  /// After a capture: returns the mode nearest to eager that any rank needs. Throws RankError if
  /// the capture failed on one.
  Mode settle(Mode needed);
  /// In place of `settle`, on a rank whose capture failed.
  void settle_failure(const std::string& reason) noexcept;
  /// After an error from which the ranks cannot find together again.
  void fail(const std::string& reason) noexcept;

 private:
  friend class Participant;

  std::function<void()> on_release_;
  std::vector<std::shared_ptr<Participant>> participants_;
};

}  // namespace stepgraph::detail

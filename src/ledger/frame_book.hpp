// The bookkeeping of one iteration's temporaries.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ledger/free_list.hpp"
#include "ledger/range_set.hpp"
#include "plan/placement.hpp"

namespace stepgraph::ledger {

/// An iteration's temporaries in the order of their first use, and where each goes in the arena.
struct Layout {
  std::vector<plan::Lifetime> lifetimes;
  std::vector<std::string> names;
  plan::Placement placement;
  /// The peak of the requested bytes, with each block counted from its first use to its last.
  std::size_t live_peak_bytes = 0;

  /// The same temporaries, placed for the least memory, or apart within `extra_bytes` more.
  Layout planned(std::optional<std::size_t> extra_bytes = {}) const;
};

// Note [Foreign forks]
// A block whose raw address left the library is "exposed": it may be in use on a stream that the
// user forked, which the library cannot see. Once freed, it is therefore first "held", and is only
// released for reuse at a "barrier", where the caller knows that no such stream can be at work.
// Other blocks may be released at once, which leaves their memory "loose" until the next barrier:
// safe in stream order, but not for a block that is exposed from its first use.
enum class Reuse {
  /// Nothing shows foreign forks. Exposed blocks are held, and a block that is exposed from its
  /// first use gets memory that this iteration has not used.
  eager,
  /// The graph shows barriers, but CUDA walks all of it for each. So none is needed until a block
  /// is exposed, and from then on every block is held, so that no more memory comes loose.
  captured,
  /// No memory is reused.
  never
};

/// Follows a plan where that is safe, and otherwise places blocks itself. Whatever the plan says,
/// two blocks that are live together never overlap.
class FrameBook {
 public:
  using Id = std::size_t;

  /// `plan` may be null, and must outlive the book.
  FrameBook(Reuse reuse, const Layout* plan);

  /// Gives a block its place, at its first use.
  Id place(std::size_t bytes, std::string name, bool exposed);
  /// Takes back the last `place`, whose memory could not be mapped.
  void undo_place();
  void use(Id id, bool exposed);
  void free(Id id);
  /// Separates one operation's uses from the next one's.
  void next_operation() { ++tick_; }

  void open_fork() { ++open_forks_; }
  void join_fork();

  /// Whether a barrier would release any block. It releases none while a fork is open.
  bool has_held() const { return open_forks_ == 0 && !held_.empty(); }
  /// Whether a barrier would do any good. `exposes` says that the next block may be exposed.
  bool awaits_barrier(bool exposes) const;
  /// To be called at a barrier.
  void release_held();

  Range range(Id id) const;
  const std::string& name(Id id) const { return layout_.names[id]; }
  std::size_t requested_bytes(Id id) const { return blocks_[id].uses.bytes; }
  /// The blocks whose memory is not free for reuse.
  std::vector<Id> occupants() const;
  /// False once a block did not go where the plan had it.
  bool followed_plan() const { return followed_plan_; }

  /// What happened. The book must not be used afterwards.
  Layout close();

 private:
  struct Block {
    plan::Lifetime uses;
    bool exposed;
    bool released = false;
  };

  std::size_t find_room(std::size_t bytes, bool exposed);
  void settle(Id id);
  void release(Id id);

  Reuse reuse_;
  const Layout* plan_;
  Layout layout_;
  std::vector<Block> blocks_;
  FreeList free_;
  std::vector<Id> awaiting_join_;
  std::vector<Id> held_;
  RangeSet loose_;  // In a capture.
  std::size_t top_before_place_ = 0;
  std::int64_t tick_ = 0;
  int open_forks_ = 0;
  bool followed_plan_ = true;
  bool has_exposed_ = false;
};

}  // namespace stepgraph::ledger

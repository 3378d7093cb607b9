// The bookkeeping of one iteration's temporaries.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ledger/free_list.hpp"
#include "plan/placement.hpp"

namespace stepgraph::ledger {

/// An iteration's temporaries in the order of their first use, and where each goes in the arena.
struct Layout {
  std::vector<plan::Lifetime> lifetimes;
  std::vector<std::string> names;
  plan::Placement placement;
  /// The peak of the requested bytes, with each block counted from its first use to its last.
  std::size_t live_peak_bytes = 0;
  /// The blocks that were not freed when the body ended, so that they are not its temporaries.
  std::vector<std::size_t> survivors;
  bool has_exposed = false;  ///< See Note [Foreign forks].

  /// The same temporaries, placed for the least memory, or apart within `extra_bytes` more.
  Layout planned(std::optional<std::size_t> extra_bytes = {}) const;
};

// Note [Foreign forks]
// A user may fork a stream with events, which the library cannot see, and use a temporary on it.
// That takes the temporary's raw address, so it can only happen once a body has "exposed" one.
// Until then, freed memory is reused at once. It is "loose": safe in stream order alone. So at the
// first exposure the caller must order all later work, on any stream, after the loose memory's last
// use. From then on a freed block is "held", and is only released at a "barrier", where the caller
// knows that no other stream is at work.
enum class Reuse {
  eager,     ///< A barrier is a wait for the device.
  captured,  ///< A barrier is a point that every node so far comes before.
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
  Id place(std::size_t bytes, std::string name);
  /// Takes back the last `place`, whose memory could not be mapped.
  void undo_place();
  void use(Id id) { blocks_[id].uses.end = tick_ + 1; }
  void free(Id id);
  /// Separates one operation's uses from the next one's.
  void next_operation() { ++tick_; }

  /// Nothing that is freed between these two is reused before the last fork is joined.
  void open_fork() { ++open_forks_; }
  void join_fork();

  /// From now on, freed blocks are held. Loose memory must have been made safe.
  void expose() { layout_.has_exposed = true; }
  bool has_exposed() const { return layout_.has_exposed; }
  /// How many blocks have come loose. It stops growing at the first exposure.
  std::size_t loosened() const { return loosened_; }
  /// What a barrier would release, which is nothing while a fork is open.
  std::size_t held_bytes() const { return open_forks_ == 0 ? held_bytes_ : 0; }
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
    bool freed = false;
    bool released = false;
  };

  std::size_t find_room(std::size_t bytes);
  void settle(Id id);
  void release(Id id);

  Reuse reuse_;
  const Layout* plan_;
  Layout layout_;
  std::vector<Block> blocks_;
  FreeList free_;
  std::vector<Id> awaiting_join_;
  std::vector<Id> held_;
  std::size_t held_bytes_ = 0;
  std::size_t loosened_ = 0;
  std::size_t top_before_place_ = 0;
  std::int64_t tick_ = 0;
  int open_forks_ = 0;
  bool followed_plan_ = true;
};

}  // namespace stepgraph::ledger

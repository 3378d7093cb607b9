#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "cuda/waiter.hpp"
#include "ledger/frame_book.hpp"
#include "ledger/history.hpp"
#include "memory/peer_pages.hpp"
#include "memory/region.hpp"

namespace stepgraph::detail {

/// The tag of counters, random state and rings, which is never paused.
inline constexpr const char* internal_tag = "stepgraph";

// Note [One arena]
// All steps of a Context run on its one stream, and no temporary outlives its iteration. So they
// can all place their temporaries in one arena, from offset 0, and its contents are dead between
// iterations. Lasting tensors never come from it. For the same reason a freed lasting block can be
// handed out again at once: its next user is behind its last in the stream.

/// A Context's device memory. Safe to call from any thread. Calls that map or unmap need the
/// device to be current.
class Pool {
 public:
  struct Place {
    Region* region = nullptr;
    std::size_t offset = 0;
    std::byte* address = nullptr;
  };
  /// Keeps the first bytes of the arena mapped while it lives. The pool must outlive it.
  using ArenaClaim = std::shared_ptr<const std::size_t>;

  Pool(int device, cudaStream_t stream, const cuda::Waiter& waiter,
       const ledger::Settings& settings);

  Place allocate(Storage& storage, const std::string& tag);
  void free(const Place& place) noexcept;
  /// Why `part` of a block cannot be used, as the end of a sentence about it; or nothing.
  std::string obstacle(const Place& place, ledger::Range part, bool needs_contents) const;
  void rewritten(const Place& place, ledger::Range part);
  /// The lasting tensor that holds `address`, if any.
  std::shared_ptr<Storage> storage_at(std::uintptr_t address) const;
  /// Every lasting tensor that no other process can write.
  std::vector<std::shared_ptr<Storage>> storages() const;
  /// Whether `address` is among the pool's reserved ones, in use or not.
  bool owns(std::uintptr_t address) const;

  /// Mapped pages for a tensor that can be exported. See Note [Pages for peers].
  std::shared_ptr<PeerPages> allocate_shareable(Storage& storage, const std::string& tag);
  /// Maps the `bytes` that a peer has exported. They count toward no figure and no limit.
  std::shared_ptr<PeerPages> import_pages(Storage& storage, const std::string& tag,
                                          const ledger::Descriptor& exported, std::size_t bytes);
  /// For the pages of either of those two, which stay mapped until the caller lets go of them.
  void forget(const PeerPages& pages);
  /// The storages of both kinds.
  std::vector<std::shared_ptr<Storage>> peer_storages() const;
  /// Lets the device `peer` use a tag's memory from now on.
  void open(const std::string& tag, int peer);

  std::byte* arena() const { return arena_->addresses().base(); }
  std::size_t arena_capacity() const { return region_capacity_; }
  std::size_t page_bytes() const { return settings_.page_bytes; }
  std::size_t device_bytes() const { return device_bytes_; }
  /// Whether the arena's first `bytes` are mapped.
  bool has_arena(std::size_t bytes) const;
  /// Maps the arena's first `bytes`. Returns false if there is no room, and throws if it is paused.
  bool try_grow_arena(std::size_t bytes);
  ArenaClaim claim_arena(std::size_t bytes);
  /// Unmaps what no claim covers, if there is any, after waiting for the stream.
  void trim_arena();
  /// For the history and the statistics.
  void note_temporary(ledger::Range range, const std::string& name);
  void note_temporary_freed(ledger::Range range) noexcept;
  void end_temporaries(std::size_t live_peak_bytes) noexcept;

  /// The whole device, because the user's other streams may be working on the pool's memory too.
  void wait_for_device() const;
  void release_unused();
  std::vector<std::string> tags() const;
  void pause(const std::string& tag, Contents contents);
  void resume(const std::string& tag);
  /// The host's copy of `address`, if that is paused with its contents.
  std::shared_ptr<std::byte> backup_at(std::uintptr_t address) const;
  /// Changes whenever memory may have become unusable, so that steps need only look then. It
  /// covers all pools, because a step may use another Context's tensors.
  static std::uint64_t epoch() { return epoch_.load(); }

  MemoryStats stats() const;
  void record_history(const HistoryOptions& options);
  std::string write_snapshot(const std::string& path);
  /// Writes a snapshot if one is due once a step has done this many iterations.
  void snapshot_after(std::int64_t iterations);
  /// Throws OutOfMemory, after any snapshot that is due. `book` has the temporaries, or is null.
  [[noreturn]] void out_of_memory(const std::string& purpose, std::size_t requested,
                                  const ledger::FrameBook* book);

 private:
  using Lock = std::lock_guard<std::recursive_mutex>;

  struct PeerBlock {
    Region::Block block;
    std::string tag;
    std::shared_ptr<PeerPages> pages;
  };

  void add_peer_block(const std::shared_ptr<PeerPages>& pages, Storage& storage,
                      const std::string& tag);
  const PeerBlock* peer_block_at(std::uintptr_t address) const;
  /// Any one with this tag, or null.
  const PeerBlock* peer_block_of(const std::string& tag) const;
  std::set<int> opened_to(const std::string& tag) const;
  /// Throws UsageError if peers keep the tag from being paused.
  void require_no_peers(const std::string& tag) const;
  void require_unpaused(const Storage& storage, const std::string& tag) const;

  /// Unmaps the pages that hold no lasting tensor. The device must be idle.
  void release_free_pages();
  Region& region_for(const std::string& tag);
  Region& pausable_region(const std::string& tag);
  std::size_t reserved_bytes() const;
  std::size_t claimed_bytes() const;
  bool try_map(Region& region, const std::vector<ledger::Range>& ranges);
  const Region* region_at(std::uintptr_t address) const;
  void note_segments(const Region& region);
  std::vector<ledger::Segment> segments(const ledger::FrameBook* book) const;

  int device_;
  cudaStream_t stream_;
  const cuda::Waiter& waiter_;
  ledger::Settings settings_;
  std::size_t device_bytes_ = 0;
  std::size_t limit_ = 0;
  std::size_t region_capacity_ = 0;
  mutable std::recursive_mutex mutex_;
  std::map<std::string, Region> regions_;
  std::map<std::uintptr_t, PeerBlock> peer_blocks_;
  Region* arena_ = nullptr;
  ledger::History history_;
  std::multiset<std::size_t> claims_;
  std::size_t lasting_bytes_ = 0;
  std::size_t live_peak_bytes_ = 0;
  static inline std::atomic<std::uint64_t> epoch_{1};
};

}  // namespace stepgraph::detail

#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "cuda/handles.hpp"
#include "ledger/free_list.hpp"
#include "ledger/range_set.hpp"
#include "ledger/settings.hpp"
#include "memory/address_range.hpp"
#include "stepgraph/memory.hpp"

namespace stepgraph::detail {

class Storage;

/// The memory of one tag: its own addresses, so that tags never share a mapping, and its blocks.
/// The Pool decides when memory is mapped, and holds the lock.
class Region {
 public:
  struct Block {
    std::size_t requested;
    std::string name;
    std::weak_ptr<Storage> storage;
  };
  using Blocks = std::map<std::size_t, Block>;

  Region(std::string tag, int device, std::size_t capacity, const ledger::Settings& settings);

  const std::string& tag() const { return tag_; }
  AddressRange& addresses() { return addresses_; }
  const AddressRange& addresses() const { return addresses_; }
  std::uintptr_t address_of(std::size_t offset) const {
    return reinterpret_cast<std::uintptr_t>(addresses_.base()) + offset;
  }
  const Blocks& blocks() const { return blocks_; }

  /// Finds addresses for a block, mapped or not. Returns nothing if none are left.
  std::optional<ledger::Range> add(Block block);
  void remove(std::size_t offset);
  /// Without expandable segments: makes the addresses of those that hold no block free for others.
  void release_empty_segments();
  /// The pages that hold a part of any block.
  ledger::RangeSet used_pages() const;

  bool paused() const { return paused_pages_.has_value(); }
  /// What `resume` needs mapped first.
  std::vector<ledger::Range> paused_pages() const;
  std::size_t backup_bytes() const { return backup_bytes_; }
  /// The copy of `offset`, in which the rest of its block follows; or null if there is none now.
  std::shared_ptr<std::byte> backup_at(std::size_t offset) const;
  /// Unmaps everything. `pages` are the ones to bring back later. The device must be idle.
  void pause(const ledger::RangeSet& pages, Contents contents, cudaStream_t stream);
  void resume(cudaStream_t stream);
  /// The backup is kept from one pause to the next, because pinning is slower than copying.
  void release_idle_backup();

  /// The bytes whose contents a pause dropped, and that were not written since.
  ledger::RangeSet& dropped() { return dropped_; }

 private:
  void back_up_and_unmap(const ledger::RangeSet& pages, cudaStream_t stream);

  std::string tag_;
  std::size_t page_;
  bool expandable_;
  AddressRange addresses_;
  ledger::FreeList free_;
  ledger::FreeList between_segments_;
  std::vector<ledger::Range> segments_;
  Blocks blocks_;
  ledger::RangeSet dropped_;
  std::optional<std::vector<ledger::Range>> paused_pages_;
  std::shared_ptr<std::byte> backup_;
  std::size_t backup_bytes_ = 0;
  bool backed_up_ = false;
};

}  // namespace stepgraph::detail

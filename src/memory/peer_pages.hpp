#pragma once

#include "memory/address_range.hpp"
#include "memory/physical_memory.hpp"

namespace stepgraph::detail {

// Note [Pages for peers]
// CUDA exports and maps only whole allocations, and nothing says when an importer is done with one.
// So a tensor that processes share has pages and addresses of its own. They are never given to
// another tensor, and the driver frees the pages once every process has let go.

/// One allocation that processes share, and its addresses in this one.
struct PeerPages {
  /// Neither of the two maps anything yet.
  PeerPages(int device, std::size_t bytes)
      : memory{device, bytes, PhysicalMemory::Sharing::exportable}, addresses{device, bytes} {}
  PeerPages(int device, std::size_t bytes, const ledger::Descriptor& exported)
      : memory{exported}, addresses{device, bytes}, is_imported{true} {}

  void map() { addresses.attach({0, addresses.capacity()}, memory); }
  ledger::Range range() const {
    const auto begin = reinterpret_cast<std::uintptr_t>(addresses.base());
    return {begin, begin + addresses.capacity()};
  }

  PhysicalMemory memory;
  AddressRange addresses;
  bool is_imported = false;
};

}  // namespace stepgraph::detail

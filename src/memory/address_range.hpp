#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <map>
#include <optional>
#include <set>
#include <span>

#include "ledger/range_set.hpp"
#include "memory/physical_memory.hpp"

namespace stepgraph::detail {

/// Reserved device addresses, and the physical memory behind parts of them. Ranges are offsets in
/// whole pages. The device must be current, and idle on whatever is unmapped.
class AddressRange {
 public:
  AddressRange(int device, std::size_t bytes);
  AddressRange(const AddressRange&) = delete;
  AddressRange& operator=(const AddressRange&) = delete;
  ~AddressRange();

  std::byte* base() const { return reinterpret_cast<std::byte*>(base_); }
  std::size_t capacity() const { return capacity_; }
  const ledger::RangeSet& mapped() const { return mapped_; }
  /// The devices to which it has been opened.
  const std::set<int>& peers() const { return peers_; }

  /// Lets `peer` read and write what is mapped, now or later.
  void open_to(int peer);
  /// Maps all of `memory` as one piece, at an unmapped range of its size.
  void attach(ledger::Range range, const PhysicalMemory& memory);
  /// Maps each of these unmapped ranges as one piece. If the device runs out, it maps none of
  /// them and returns false.
  bool map(std::span<const ledger::Range> ranges);
  /// Unmaps every piece that reaches past `offset`, and so may unmap pages below it too.
  void unmap_from(std::size_t offset);
  /// Unmaps every piece that lies wholly below `offset`.
  void unmap_below(std::size_t offset);
  /// Unmaps the pages outside `wanted`, and keeps the contents of the rest. CUDA cannot split a
  /// piece, so the wanted part of one is moved, on `stream`; without room for that, it stays whole.
  /// It also does once the range is opened, since a peer may be using it at any time.
  void shrink_to(const ledger::RangeSet& wanted, cudaStream_t stream);

 private:
  void detach(ledger::Range piece);
  void split(ledger::Range piece, std::span<const ledger::Range> parts, cudaStream_t stream);

  int device_;
  std::size_t capacity_;
  CUdeviceptr base_ = 0;
  std::map<std::size_t, std::size_t> piece_ends_;
  ledger::RangeSet mapped_;
  std::set<int> peers_;
};

}  // namespace stepgraph::detail

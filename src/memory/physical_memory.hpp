#pragma once

#include <cuda.h>

#include <cstddef>

#include "ledger/descriptor.hpp"

namespace stepgraph::detail {

/// A handle to device memory that has no address yet. A mapping keeps the memory alive without it.
class PhysicalMemory {
 public:
  /// CUDA must know from the start whether memory may go to another process.
  enum class Sharing { none, exportable };

  /// It is empty if the device has run out.
  PhysicalMemory(int device, std::size_t bytes, Sharing sharing = Sharing::none);
  /// The memory that another process has exported. The descriptor may be closed afterwards.
  explicit PhysicalMemory(const ledger::Descriptor& exported);
  PhysicalMemory(const PhysicalMemory&) = delete;
  PhysicalMemory& operator=(const PhysicalMemory&) = delete;
  ~PhysicalMemory();

  /// The smallest page that the device can map.
  static std::size_t granularity(int device, Sharing sharing = Sharing::none);

  explicit operator bool() const { return release_ != nullptr; }
  CUmemGenericAllocationHandle get() const { return handle_; }
  /// For exportable memory. The descriptor keeps the memory alive too.
  ledger::Descriptor exported() const;

 private:
  CUmemGenericAllocationHandle handle_ = 0;
  decltype(&cuMemRelease) release_ = nullptr;
};

}  // namespace stepgraph::detail

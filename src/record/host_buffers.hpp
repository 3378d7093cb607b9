// Notices when the host writes to pinned memory that copies read.
#pragma once

#include <cstdint>
#include <vector>

#include "trace/event.hpp"

namespace stepgraph::record {

/// False for an address that is unmapped or only reserved, as a device's are.
bool is_host_memory(std::uint64_t address);

/// Whether all its pages are in the address space, readable or not.
bool is_mapped(std::uint64_t address, std::uint64_t bytes);

/// Of a large range only samples are read. 0 if it is not mapped.
std::uint64_t fingerprint(std::uint64_t address, std::uint64_t bytes);

/// Keeps a fingerprint of the most recent sources.
class HostBuffers {
 public:
  /// Starts or goes on watching a pinned range. A captured one is the last to be dropped. Returns
  /// its fingerprint. `is_cudas` says that CUDA allocated it, so that it stays until forget().
  std::uint64_t watch(std::uint64_t address, std::uint64_t bytes, bool captured,
                      bool is_cudas = false);
  /// Must be called before the memory goes away.
  void forget(std::uint64_t address, std::uint64_t bytes);
  /// From now on, no range is read without a check that it is still there.
  void distrust();
  /// One host_write event for each range that differs from when it was last looked at: of all,
  /// or else of those that are captured or hold the address `also`.
  std::vector<trace::Event> changes(bool all, std::uint64_t also);
  /// The same from a glance at the first bytes of CUDA's ranges, which is cheap enough to take
  /// before every operation, and so tells when a write was made.
  std::vector<trace::Event> recent_changes();

 private:
  struct Buffer {
    std::uint64_t address;
    std::uint64_t bytes;
    std::uint64_t fingerprint;
    bool captured;
    bool is_cudas;
    std::uint64_t head;

    /// Adds an event if the fingerprint has changed.
    void look(std::uint32_t flags, std::vector<trace::Event>& events);
  };

  std::vector<Buffer> buffers_;  // Oldest first.
};

}  // namespace stepgraph::record

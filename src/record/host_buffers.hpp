// Notices when the host writes to pinned memory that copies read.
#pragma once

#include <cstdint>
#include <vector>

#include "trace/event.hpp"

namespace stepgraph::record {

/// Keeps a fingerprint of the most recent sources. Of a large one only samples are compared.
class HostBuffers {
 public:
  /// Starts or goes on watching a pinned range. A captured one is the last to be dropped.
  void watch(std::uint64_t address, std::uint64_t bytes, bool captured);
  /// Must be called before the memory goes away.
  void forget(std::uint64_t address, std::uint64_t bytes);
  /// One host_write event for each range that differs from when it was last looked at: of all,
  /// or else of those that are captured or hold the address `also`.
  std::vector<trace::Event> changes(bool all, std::uint64_t also);

 private:
  struct Buffer {
    std::uint64_t address;
    std::uint64_t bytes;
    std::uint64_t fingerprint;
    bool captured;
  };

  std::vector<Buffer> buffers_;  // Oldest first.
};

}  // namespace stepgraph::record

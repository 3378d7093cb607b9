#include "ledger/bytes.hpp"

#include <fmt/format.h>

namespace stepgraph::ledger {

std::size_t total_bytes(std::span<const Range> ranges) {
  std::size_t bytes = 0;
  for (const Range& range : ranges) bytes += range.bytes();
  return bytes;
}

std::string format_bytes(std::size_t bytes) {
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  auto size = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    if (size < 1024) return fmt::format("{:.1f} {}", size, unit);
    size /= 1024;
  }
  return fmt::format("{:.1f} TiB", size);
}

}  // namespace stepgraph::ledger

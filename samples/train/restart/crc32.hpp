#pragma once

#include <cstdint>
#include <span>

namespace train {

using Bytes = std::span<const std::uint8_t>;

template <class Range>
Bytes bytes_of(const Range& range) {
  return {reinterpret_cast<const std::uint8_t*>(std::data(range)),
          std::size(range) * sizeof(*std::data(range))};
}

/// The CRC-32 of zlib and PNG. `before` is that of the bytes that precede these.
std::uint32_t crc32(Bytes bytes, std::uint32_t before = 0);

}  // namespace train

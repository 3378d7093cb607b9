#pragma once

#include <zlib.h>

#include <cstdint>
#include <span>

namespace train {

using Bytes = std::span<const std::uint8_t>;

template <class Range>
Bytes bytes_of(const Range& range) {
  return {reinterpret_cast<const std::uint8_t*>(std::data(range)),
          std::size(range) * sizeof(*std::data(range))};
}

/// `before` is the CRC-32 of the bytes that precede these.
inline std::uint32_t crc32(Bytes bytes, std::uint32_t before = 0) {
  // zlib takes a null pointer as a request to start again.
  return bytes.empty() ? before : crc32_z(before, bytes.data(), bytes.size());
}

}  // namespace train

#include "restart/crc32.hpp"

#include <array>
#include <cstring>

namespace train {
namespace {

/// Entry `[n][b]` is the remainder of byte b followed by n zero bytes. That lets the loop take
/// eight bytes at a time, which matters for checkpoints of gigabytes.
constexpr auto remainders = [] {
  std::array<std::array<std::uint32_t, 256>, 8> table{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t rest = byte;
    for (auto& row : table) {
      for (int bit = 0; bit < 8; ++bit) rest = (rest >> 1U) ^ ((rest & 1U) * 0xedb88320U);
      row[byte] = rest;
    }
  }
  return table;
}();

}  // namespace

std::uint32_t crc32(Bytes bytes, std::uint32_t before) {
  std::uint32_t rest = ~before;
  for (; bytes.size() >= 8; bytes = bytes.subspan(8)) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes.data(), sizeof word);
    word ^= rest;
    rest = 0;
    for (unsigned i = 0; i < 8; ++i) rest ^= remainders[7 - i][(word >> (8 * i)) & 0xffU];
  }
  for (const std::uint8_t byte : bytes) rest = (rest >> 8U) ^ remainders[0][(rest ^ byte) & 0xffU];
  return ~rest;
}

}  // namespace train

#pragma once

#include <bit>
#include <cstdint>
#include <utility>

namespace train {

/// A shuffle of the numbers below `size` that needs no table. Checkpoints record only a step, so a
/// change to these results would move every resumed run to other sequences.
class Permutation {
 public:
  Permutation(std::uint64_t size, std::uint64_t seed, std::uint64_t epoch)
      : size_{size},
        half_bits_{static_cast<unsigned>(std::bit_width(size) + 1) / 2},
        key_{mix(mix(seed) + epoch)} {}

  /// `index` must be below the size.
  std::uint64_t operator()(std::uint64_t index) const {
    // The network shuffles up to four times as many numbers. Following its cycle until it is back
    // in range keeps the mapping one to one.
    do {
      index = feistel(index);
    } while (index >= size_);
    return index;
  }

 private:
  /// SplitMix64's output function.
  static std::uint64_t mix(std::uint64_t x) {
    x += 0x9e3779b97f4a7c15U;
    x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27U)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31U);
  }

  std::uint64_t feistel(std::uint64_t number) const {
    const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
    std::uint64_t high = number >> half_bits_;
    std::uint64_t low = number & mask;
    for (std::uint64_t round = 0; round < 8; ++round) {
      high = std::exchange(low, high ^ (mix(key_ ^ (round << 32U) ^ low) & mask));
    }
    return (high << half_bits_) | low;
  }

  std::uint64_t size_;
  unsigned half_bits_;
  std::uint64_t key_;
};

}  // namespace train

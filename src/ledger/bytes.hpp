// Sizes and ranges in bytes.
#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace stepgraph::ledger {

/// Of every block. cuBLAS and cuDNN pick their fastest kernels at this alignment.
inline constexpr std::size_t alignment = 256;

constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

/// What a request takes up. An empty one still gets an address of its own.
constexpr std::size_t block_bytes(std::size_t requested) {
  return requested == 0 ? alignment : round_up(requested, alignment);
}

/// From `begin` up to, but not including, `end`.
struct Range {
  std::size_t begin = 0;
  std::size_t end = 0;

  std::size_t bytes() const { return end - begin; }
  Range widened_to(std::size_t page) const { return {begin / page * page, round_up(end, page)}; }
  friend bool operator==(const Range&, const Range&) = default;
};

std::size_t total_bytes(std::span<const Range> ranges);

/// For example `1.5 GiB`.
std::string format_bytes(std::size_t bytes);

}  // namespace stepgraph::ledger

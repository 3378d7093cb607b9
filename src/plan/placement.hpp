// Lifetimes in, offsets out: the offline placement of a step's temporaries.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace stepgraph::plan {

/// A block that is live from tick `begin` up to, but not including, tick `end`.
struct Lifetime {
  std::size_t bytes = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;

  friend bool operator==(const Lifetime&, const Lifetime&) = default;
};

struct Placement {
  std::vector<std::size_t> offsets;  ///< One for each block, in the order given.
  std::size_t bytes = 0;             ///< The end of the highest block.
};

/// The most bytes that are live at one tick. No placement can be smaller.
std::size_t peak_bytes(std::span<const Lifetime> blocks);

/// Places blocks so that no two that are live together overlap. Each offset is a sum of block
/// sizes, so it shares their alignment. The same input always gives the same result.
Placement place(std::span<const Lifetime> blocks);

/// Like `place`, but takes up to `extra_bytes` more, to leave a freed block's memory alone for a
/// while. Whatever uses that memory next must wait for the block's last user, so this is what lets
/// work overlap.
Placement place_apart(std::span<const Lifetime> blocks, std::size_t extra_bytes);

}  // namespace stepgraph::plan

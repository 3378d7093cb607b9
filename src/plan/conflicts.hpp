// Which earlier operations an operation must follow, from the bytes that each reads and writes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

namespace stepgraph::plan {

/// A use of the bytes from `begin` up to, but not including, `end`.
struct Touch {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  bool writes = false;
};

class Conflicts {
 public:
  /// Adds the next operation; the first is number 0. Returns, latest first, earlier ones that it
  /// must follow. Every other conflict is implied by these, and by those returned before.
  std::vector<std::size_t> add(std::span<const Touch> touches);

 private:
  struct Users {
    std::optional<std::size_t> writer;
    std::vector<std::size_t> readers;  ///< Since that write.
  };
  using Spans = std::map<std::uint64_t, Users>;  // Each ends where the next begins.

  Spans::iterator split_at(std::uint64_t address);

  Spans spans_{{0, {}}};
  std::size_t count_ = 0;
};

}  // namespace stepgraph::plan

#pragma once

#include <map>
#include <optional>
#include <set>
#include <utility>

#include "ledger/bytes.hpp"

namespace stepgraph::ledger {

/// Hands out parts of an address range, best fit first. Adjacent free parts merge.
class FreeList {
 public:
  /// `range` must not be free already.
  void give(Range range);
  /// The start of the smallest free part that is large enough, the lowest among equals.
  std::optional<std::size_t> take(std::size_t bytes);
  /// Takes exactly this range, if all of it is free.
  bool take(Range range);

 private:
  using Ends = std::map<std::size_t, std::size_t>;

  void insert(Range range);
  Range erase(Ends::iterator part);

  Ends ends_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
};

}  // namespace stepgraph::ledger

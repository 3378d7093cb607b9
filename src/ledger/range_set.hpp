#pragma once

#include <map>
#include <vector>

#include "ledger/bytes.hpp"

namespace stepgraph::ledger {

/// A set of bytes, held as maximal runs.
class RangeSet {
 public:
  void add(Range range);
  void remove(Range range);

  bool empty() const { return ends_.empty(); }
  std::size_t bytes() const { return bytes_; }
  std::vector<Range> runs() const;
  /// The parts of `range` that are in the set, in order.
  std::vector<Range> within(Range range) const;
  /// The parts of `range` that are not.
  std::vector<Range> gaps(Range range) const;

 private:
  std::map<std::size_t, std::size_t> ends_;
  std::size_t bytes_ = 0;
};

}  // namespace stepgraph::ledger

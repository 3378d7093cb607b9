#include "ledger/range_set.hpp"

#include <algorithm>
#include <limits>

namespace stepgraph::ledger {

void RangeSet::add(Range range) {
  if (range.bytes() == 0) return;
  remove(range);
  bytes_ += range.bytes();
  auto run = ends_.emplace(range.begin, range.end).first;
  if (run != ends_.begin() && std::prev(run)->second == range.begin) {
    run = std::prev(ends_.erase(run));
    run->second = range.end;
  }
  if (const auto next = std::next(run); next != ends_.end() && next->first == range.end) {
    run->second = next->second;
    ends_.erase(next);
  }
}

void RangeSet::remove(Range range) {
  for (const Range& part : within(range)) {
    const auto run = std::prev(ends_.upper_bound(part.begin));
    if (part.end < run->second) ends_.emplace(part.end, run->second);
    run->second = part.begin;
    if (run->first == part.begin) ends_.erase(run);
    bytes_ -= part.bytes();
  }
}

std::vector<Range> RangeSet::runs() const {
  return within({0, std::numeric_limits<std::size_t>::max()});
}

std::vector<Range> RangeSet::within(Range range) const {
  std::vector<Range> parts;
  auto run = ends_.upper_bound(range.begin);
  if (run != ends_.begin()) --run;
  for (; run != ends_.end() && run->first < range.end; ++run) {
    const Range part{std::max(run->first, range.begin), std::min(run->second, range.end)};
    if (part.begin < part.end) parts.push_back(part);
  }
  return parts;
}

std::vector<Range> RangeSet::gaps(Range range) const {
  std::vector<Range> parts;
  for (const Range& part : within(range)) {
    if (range.begin < part.begin) parts.push_back({range.begin, part.begin});
    range.begin = part.end;
  }
  if (range.begin < range.end) parts.push_back(range);
  return parts;
}

}  // namespace stepgraph::ledger

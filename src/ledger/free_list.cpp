#include "ledger/free_list.hpp"

namespace stepgraph::ledger {

void FreeList::give(Range range) {
  if (const auto next = ends_.find(range.end); next != ends_.end()) range.end = erase(next).end;
  const auto after = ends_.lower_bound(range.begin);
  if (after != ends_.begin() && std::prev(after)->second == range.begin) {
    range.begin = erase(std::prev(after)).begin;
  }
  insert(range);
}

std::optional<std::size_t> FreeList::take(std::size_t bytes) {
  const auto fit = by_size_.lower_bound({bytes, 0});
  if (fit == by_size_.end()) return std::nullopt;
  const std::size_t begin = fit->second;
  take(Range{begin, begin + bytes});
  return begin;
}

bool FreeList::take(Range range) {
  const auto after = ends_.upper_bound(range.begin);
  if (after == ends_.begin() || std::prev(after)->second < range.end) return false;
  const Range part = erase(std::prev(after));
  insert({part.begin, range.begin});
  insert({range.end, part.end});
  return true;
}

void FreeList::insert(Range range) {
  if (range.bytes() == 0) return;
  ends_.emplace(range.begin, range.end);
  by_size_.emplace(range.bytes(), range.begin);
}

Range FreeList::erase(Ends::iterator part) {
  const Range range{part->first, part->second};
  by_size_.erase({range.bytes(), range.begin});
  ends_.erase(part);
  return range;
}

}  // namespace stepgraph::ledger

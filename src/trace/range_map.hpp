// Values attached to address ranges that do not overlap.
#pragma once

#include <cstdint>
#include <map>
#include <ranges>
#include <utility>

namespace stepgraph::trace {

/// `Range` has members `address` and `bytes`.
template <class Range>
class RangeMap {
 public:
  /// The range that holds `address`, or null. Valid until that range is erased.
  const Range* find(std::uint64_t address) const {
    auto after = ranges_.upper_bound(address);
    if (after == ranges_.begin()) return nullptr;
    const Range& range = (--after)->second;
    return address - range.address < range.bytes ? &range : nullptr;
  }

  Range* find(std::uint64_t address) {
    return const_cast<Range*>(std::as_const(*this).find(address));
  }

  auto values() const { return std::views::values(ranges_); }

  /// Replaces whatever `range` overlaps.
  void insert(Range range) {
    const std::uint64_t address = range.address;
    erase(address, range.bytes);
    ranges_.insert_or_assign(address, std::move(range));
  }

  /// Removes every range that overlaps the given one, after showing it to `on_erase`.
  void erase(std::uint64_t address, std::uint64_t bytes, auto on_erase) {
    const Range* holder = find(address);
    auto next = ranges_.lower_bound(holder ? holder->address : address);
    while (next != ranges_.end() && (next->first <= address || next->first - address < bytes)) {
      on_erase(next->second);
      next = ranges_.erase(next);
    }
  }
  void erase(std::uint64_t address, std::uint64_t bytes) {
    erase(address, bytes, [](const Range&) {});
  }

 private:
  std::map<std::uint64_t, Range> ranges_;
};

}  // namespace stepgraph::trace

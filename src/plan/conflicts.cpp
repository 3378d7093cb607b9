#include "plan/conflicts.hpp"

#include <algorithm>
#include <functional>

namespace stepgraph::plan {

Conflicts::Spans::iterator Conflicts::split_at(std::uint64_t address) {
  const auto holder = std::prev(spans_.upper_bound(address));
  return holder->first == address ? holder : spans_.emplace_hint(holder, address, holder->second);
}

std::vector<std::size_t> Conflicts::add(std::span<const Touch> touches) {
  const std::size_t self = count_++;
  std::vector<std::size_t> earlier;
  for (const Touch& touch : touches) {
    if (touch.begin >= touch.end) continue;
    const auto first = split_at(touch.begin);
    const auto last = split_at(touch.end);
    for (auto span = first; span != last; ++span) {
      auto& [writer, readers] = span->second;
      if (writer) earlier.push_back(*writer);
      if (touch.writes) {
        earlier.insert(earlier.end(), readers.begin(), readers.end());
      } else if (readers.empty() || readers.back() != self) {
        readers.push_back(self);
      }
    }
    if (!touch.writes) continue;
    spans_.erase(std::next(first), last);
    first->second = {self, {}};
  }
  std::erase(earlier, self);
  std::ranges::sort(earlier, std::greater{});
  earlier.erase(std::unique(earlier.begin(), earlier.end()), earlier.end());
  return earlier;
}

}  // namespace stepgraph::plan

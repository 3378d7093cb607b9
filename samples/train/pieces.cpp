#include "pieces.hpp"

#include <algorithm>

namespace train {

std::vector<Piece> pieces_of(const Parameters& own, const Layout& layout) {
  std::vector<Piece> pieces;
  std::int64_t weights = 0;
  std::int64_t moments = 0;
  for (const Range bucket : own.buckets) {
    const Range range = layout.shards ? layout.share_of(bucket) : bucket;
    const bool is_first = pieces.empty();
    pieces.push_back({range,
                      is_first ? range : Range{weights, weights + range.size()},
                      {moments, moments + range.size()}});
    weights += is_first ? bucket.size() : range.size();
    moments += range.size();
  }
  return pieces;
}

std::vector<Range> counted_ranges(const Parameters& own, const Layout& layout) {
  std::vector<Range> ranges;
  for (const Range bucket : own.buckets) {
    Range range = layout.share_of(bucket);
    if (layout.part() > 0 && ranges.empty()) range.end = std::min(range.end, own.common.begin);
    ranges.push_back(range);
  }
  std::erase_if(ranges, [](Range range) { return range.size() <= 0; });
  return ranges;
}

/// Calls `visit(in the whole, in the bucket, length)`.
template <class Visit>
void Cutter::each_run(int part, Range bucket, const Visit& visit) const {
  for (std::size_t index = 0; index < own_.all.size(); ++index) {
    const Parameter& own = own_.all[index];
    const Parameter& whole = whole_.all[index];
    if (own.offset < bucket.begin || own.offset >= bucket.end) continue;
    const std::int64_t length = own.size() / std::max<std::int64_t>(own.cuts, 1);
    const std::int64_t stride = whole.size() / std::max<std::int64_t>(own.cuts, 1);
    const std::int64_t first = whole.offset + (own.cuts > 0 ? part * length : 0);
    for (std::int64_t run = 0; run * length < own.size(); ++run) {
      visit(first + run * stride, own.offset - bucket.begin + run * length, length);
    }
  }
}

std::vector<float> Cutter::take(std::span<const float> whole, int part, Range bucket) const {
  std::vector<float> numbers(bucket.size());
  each_run(part, bucket, [&](std::int64_t from, std::int64_t to, std::int64_t length) {
    std::ranges::copy(whole.subspan(from, length), numbers.begin() + to);
  });
  return numbers;
}

void Cutter::put(std::span<float> whole, int part, Range bucket,
                 std::span<const float> numbers) const {
  each_run(part, bucket, [&](std::int64_t to, std::int64_t from, std::int64_t length) {
    std::ranges::copy(numbers.subspan(from, length), whole.begin() + to);
  });
}

}  // namespace train

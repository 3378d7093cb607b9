// How a job's ranks divide the model, its optimizer and the data.
#pragma once

#include <cstdint>
#include <vector>

namespace train {

/// Of elements in a flat array.
struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  std::int64_t size() const { return end - begin; }
  template <class Tensor>
  Tensor in(const Tensor& flat) const {
    return flat.slice(begin, end);
  }
};

/// Ranks form a grid. The `parts` ranks of a replica split each block's matrices, and see the same
/// sequences. They are neighbours, since they talk the most. Replicas see different sequences.
struct Layout {
  int parts = 1;
  int replicas = 1;
  int rank = 0;
  bool shards = false;  ///< Whether each replica updates only its share of the weights.

  int part() const { return rank % parts; }
  int replica() const { return rank / parts; }
  /// Whether no rank holds all of the model and its optimizer.
  bool is_spread() const { return parts > 1 || shards; }

  /// This replica's share of a bucket.
  Range share_of(Range bucket) const {
    const std::int64_t size = bucket.size() / replicas;
    return {bucket.begin + replica() * size, bucket.begin + (replica() + 1) * size};
  }

  std::vector<int> ranks_of_replica() const { return ranks(rank - part(), 1, parts); }
  std::vector<int> ranks_of_part() const { return ranks(part(), parts, replicas); }

 private:
  static std::vector<int> ranks(int first, int stride, int count) {
    std::vector<int> all(count);
    for (int i = 0; i < count; ++i) all[i] = first + i * stride;
    return all;
  }
};

}  // namespace train

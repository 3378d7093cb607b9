// When to audit, and how two captures of one body differ. Nothing here calls CUDA.
#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "record/graph_reader.hpp"
#include "rules/model/compare.hpp"

namespace stepgraph::detail {

/// Gaps double from 16 iterations up to the longest. Each is shortened by up to a quarter at
/// random, so that audits cannot keep missing something that has a period of its own.
class AuditSchedule {
 public:
  /// A `longest_gap` of 0 means never.
  // NOLINTNEXTLINE(bugprone-random-generator-seed): all ranks must audit at the same iterations.
  explicit AuditSchedule(std::int64_t longest_gap) : longest_gap_{longest_gap} {}

  /// Call it at a capture, and at each audit that passes.
  void start_gap();
  void count_iteration() { --left_; }
  /// After an audit that failed, so that the next run does not replay as if nothing was found.
  void make_due() { forced_ = true; }
  bool is_due() const { return forced_ || (longest_gap_ > 0 && left_ <= 0); }

 private:
  std::int64_t longest_gap_;
  std::int64_t gap_ = 8;
  std::int64_t left_ = 0;
  bool forced_ = false;
  std::minstd_rand random_;
};

/// Operations, arguments, grids and edges. `memory` is as for `rules::compare_operations`.
std::vector<rules::Finding> compare_graphs(const record::GraphRecord& before,
                                           const record::GraphRecord& after,
                                           std::span<const rules::AddressRange> memory);

/// Gives each node the stack of the call that made it, and its kernel the members that debug info
/// showed. `calls` are those of a watched capture of the same body.
void add_sources(record::GraphRecord& graph, std::span<const trace::Event> calls);

}  // namespace stepgraph::detail

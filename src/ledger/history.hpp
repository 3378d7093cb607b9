#pragma once

#include <deque>
#include <map>
#include <memory>

#include "ledger/range_set.hpp"
#include "ledger/snapshot.hpp"
#include "stepgraph/memory.hpp"

namespace stepgraph::trace {
class StackSampler;
class Symbolizer;
}  // namespace stepgraph::trace

namespace stepgraph::ledger {

/// The latest events of a pool, and the rules for who writes snapshots and when. Until `start`, and
/// on a rank that is left out, it records nothing. Not thread-safe.
class History {
 public:
  History();
  History(const History&) = delete;
  History& operator=(const History&) = delete;
  ~History();

  /// Throws UsageError for options that make no sense. Drops what was recorded before.
  void start(const HistoryOptions& options);
  bool is_recording() const { return stacks_ != nullptr; }

  void allocated(std::uintptr_t address, std::size_t bytes, const std::string& name,
                 const std::string& tag);
  /// An event that there is no memory for is lost, since frees come from destructors.
  void freed(std::uintptr_t address, std::size_t bytes) noexcept;
  /// Frees each recorded block within `addresses`.
  void freed_all(Range addresses) noexcept;
  /// Says that `runs` are now all the segments within `addresses`.
  void mapped(Range addresses, std::span<const Range> runs);
  void ran_out(std::size_t requested, std::size_t free);

  const std::string& path() const { return options_.path; }
  bool is_due(std::int64_t iterations) const;
  /// Returns the file's name, or an empty one if this rank does not write.
  std::string write(const std::string& path, int device, std::vector<Segment> segments);

 private:
  int rank() const;
  bool is_selected() const;
  void add(PoolEvent event);

  HistoryOptions options_;
  std::unique_ptr<trace::StackSampler> stacks_;
  std::unique_ptr<trace::Symbolizer> symbolizer_;
  std::deque<PoolEvent> events_;
  std::map<std::uintptr_t, PoolEvent> live_;
  RangeSet segments_;
};

}  // namespace stepgraph::ledger

// The vocabulary of the pool.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace stepgraph {

/// The tag of lasting tensors that were given none.
inline constexpr const char* default_tag = "default";
/// The tag of the arena in which every step of a Context keeps its temporaries.
inline constexpr const char* temporaries_tag = "temporaries";

/// What a pause does with a tag's contents: `keep` them in pinned host memory, from which a resume
/// puts them back, or `drop` them, so that they must be written before they are next read.
enum class Contents { keep, drop };

/// What `Context::memory()` reports. Memory that was allocated in any other way is not counted.
struct MemoryStats {
  std::size_t reserved_bytes = 0;  ///< All device memory that the pool has mapped.
  std::size_t arena_bytes = 0;     ///< The part of it that holds temporaries.
  std::size_t lasting_bytes = 0;   ///< What live lasting tensors asked for, paused ones included.
  /// The most that was ever live: lasting tensors, plus each temporary from its first use to its
  /// last.
  std::size_t live_peak_bytes = 0;
  std::size_t paused_bytes = 0;  ///< What resuming every tag would map again.
  std::size_t backup_bytes = 0;  ///< Pinned host memory that is held for pauses.
};

/// What `Context::record_history` keeps, and when snapshots are written without being asked for.
struct HistoryOptions {
  /// How many events are kept. The oldest make room.
  std::size_t max_events = 100'000;
  /// If not empty, a snapshot is written here when memory runs out, and after `every_steps`.
  std::string path;
  /// Write whenever a step's count of iterations reaches a multiple of this. 0: never.
  std::int64_t every_steps = 0;
  /// The ranks that record and write, in any of these ways or on request. Empty: all.
  std::vector<int> ranks;
  /// This process's rank. By default that of torchrun, mpirun or srun, or else 0.
  std::optional<int> rank;
};

}  // namespace stepgraph

// A picture of the pool as plain data, and its encoding in the format of PyTorch's snapshots.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "ledger/bytes.hpp"
#include "trace/stack.hpp"

namespace stepgraph::ledger {

struct LiveBlock {
  std::uintptr_t address;
  std::size_t requested;
  std::string name;
  trace::StackPtr stack = trace::empty_stack();
};

/// A run of pages, by address.
struct Segment {
  Range range;
  std::string tag;
  bool paused = false;
  bool expandable = true;
  std::vector<LiveBlock> blocks{};  ///< In order of address.
};

struct PoolEvent {
  enum class Action { alloc, free, segment_map, segment_unmap, snapshot, oom };

  Action action;
  std::uintptr_t address;  ///< For `oom`, the bytes that were free.
  std::size_t bytes;
  std::uint64_t time_us = 0;
  std::string name{};
  std::string tag{};
  trace::StackPtr stack = trace::empty_stack();
};

/// A block's name and tag go in front of its stack, as a frame, which is what the viewer shows.
std::string encode_snapshot(int device, std::span<const Segment> segments,
                            std::span<const PoolEvent> events);

/// `memory.pickle` becomes `memory_3.pickle`.
std::string path_for_rank(const std::string& path, int rank);

/// The end of an out-of-memory message. Blocks of one name count together.
std::string name_largest_holders(std::span<const Segment> segments);

}  // namespace stepgraph::ledger

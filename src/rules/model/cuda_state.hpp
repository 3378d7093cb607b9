// The state of one process's CUDA objects, as its trace shows it.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "trace/event.hpp"
#include "trace/range_map.hpp"

namespace stepgraph::rules {

/// An allocation of the driver's, or a block that a pool has cut from one.
struct Region {
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
  std::uint64_t born = 0;  ///< The number of the event that made it, which also identifies it.
  trace::Memory memory = trace::Memory::device;
  int device = -1;
  bool mapped = false;          ///< It can be unmapped and mapped again in place.
  bool predates_trace = false;  ///< It was only found at `born`.
  bool stream_ordered = false;
  bool born_in_capture = false;
  bool holds_graph_blocks = false;  ///< An allocation that a pool has set aside for graphs.
  std::uint64_t pages = 0;  ///< For mapped memory: the number of the event that made its pages.
  /// Fingerprints of the code that made it, or first used a block, and of the last that filled it.
  std::uint64_t maker = 0;
  std::uint64_t filler = 0;
};

/// An address in an operation, and what it pointed into at the time.
struct Pointer {
  /// Offsets that stand for a copy's or a memset's addresses.
  static constexpr std::uint32_t destination = 0xfffffff0;
  static constexpr std::uint32_t source = 0xfffffff8;

  std::uint32_t offset = 0;  ///< In the argument buffer.
  std::uint64_t address = 0;
  Region allocation;
  std::optional<Region> block;
  bool blocks_known = false;  ///< A pool in this process reports its blocks.

  const Region& buffer() const { return block ? *block : allocation; }
};

/// A driver call with its context.
struct Call : trace::Event {
  std::vector<Pointer> pointers;  ///< In order of offset.
  std::uint64_t number = 0;       ///< Among the process's events.
  int stream_device = -1;
  int event_device = -1;
  bool never_recorded = false;  ///< Its event is known to be empty.
  bool relaxed = false;         ///< Its thread has opted out of capture's restrictions.
  /// The code that made it had just asked whether a capture was open, so that under capture it may
  /// well do something else. Frameworks' random numbers and allocators, and NCCL, work this way.
  bool capture_aware = false;

  /// It had asked for the capture's graph too. PyTorch's events ask only whether there is one.
  bool graph_aware = false;

  bool in_optimizer = false;
  std::optional<std::uint64_t> random_offset{};  ///< What a generator has given to this kernel.

  // Set by follow_streams().
  bool own_thread = false;    ///< Made by a thread that works for the step.
  bool inside = false;        ///< Its stream is the step's, or forked from it.
  bool event_inside = false;  ///< Its event was last recorded on such a stream.
  bool unjoined = false;      ///< An operation that the step's stream never waits for.
  /// Set by mark_guarded_reads(): a read that its code makes only while no capture is open.
  std::optional<bool> guard_is_certain{};

  const Pointer* pointer_at(std::uint32_t offset) const;
};

class CudaState {
 public:
  /// Describes `event` in the present state. Then apply() it.
  Call describe(const trace::Event& event) const;
  void apply(const trace::Event& event, bool capture_open);
  /// Remembers what code has used the buffers of an operation.
  void note_use(const Call& operation, bool is_eager);

  /// The number that the next event will have.
  std::uint64_t now() const { return now_; }
  /// The number of the last event that took memory away or gave a block a new owner.
  std::uint64_t last_release() const { return last_release_; }
  const Region* allocation_at(std::uint64_t address) const { return allocations_.find(address); }
  const Region* block_at(std::uint64_t address) const { return blocks_.find(address); }
  /// Whether a pool reports its blocks in this process.
  bool has_blocks() const { return has_blocks_; }
  /// The event number of the stream's creation; 0 for the legacy stream or an older one.
  std::uint64_t stream_born(std::uint64_t stream) const;
  trace::StreamType stream_type(std::uint64_t stream) const;
  /// Whether the event's last record is a mere edge of a capture, which no replay repeats.
  bool is_captured_event(std::uint64_t event) const;
  /// Whether the module, or pageable memory at this address, has gone since that event number.
  bool is_gone(std::uint64_t object, std::uint64_t since) const;
  bool has_peer_access(int device, int owner) const { return peers_.contains({device, owner}); }

 private:
  struct Object {
    int device = -1;
    std::uint64_t born = 0;
    bool used = false;
    bool captured = false;
    trace::StreamType type = trace::StreamType::unknown;
  };
  struct Thread {
    bool relaxed = false;
    std::optional<std::uint64_t> asked_at;  // The call path of its last capture query.
    bool asked_for_graph = false;
    bool launched_since = false;
    std::optional<std::uint64_t> random_offset;
    std::uint64_t drawn_at = 0;

    bool is_aware(const trace::Event& event) const;
  };

  void follow_thread(const trace::Event& event);

  std::uint64_t now_ = 1;
  std::uint64_t last_release_ = 0;
  bool has_blocks_ = false;
  trace::RangeMap<Region> allocations_;
  trace::RangeMap<Region> blocks_;
  std::unordered_map<std::uint64_t, Object> streams_;
  std::unordered_map<std::uint64_t, Object> events_;
  std::unordered_map<std::uint32_t, Thread> threads_;
  std::set<std::pair<int, int>> peers_;
  std::unordered_map<std::uint64_t, std::uint64_t> pages_born_;
  std::unordered_map<std::uint64_t, std::uint64_t> gone_at_;
  int optimizer_depth_ = 0;
};

/// A fingerprint of all the code, the user's and libraries', that led to a call.
std::uint64_t whole_path(const trace::Event& call);

/// The eight bytes at `offset`, with zeros for any that lie past the end.
std::uint64_t word_at(const std::vector<std::uint8_t>& bytes, std::size_t offset);

}  // namespace stepgraph::rules

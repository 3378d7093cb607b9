#pragma once

#include <functional>
#include <optional>

#include "ledger/frame_book.hpp"
#include "memory/device.hpp"
#include "memory/frame/capture_log.hpp"
#include "memory/storage.hpp"

namespace stepgraph::detail {

/// Gives one body's blocks their memory in the arena, and finds out when freed memory is safe to
/// use again. See Note [Foreign forks].
class Temporaries {
 public:
  using Id = ledger::FrameBook::Id;

  struct Options {
    /// With `never`, blocks also start poisoned.
    ledger::Reuse reuse = ledger::Reuse::eager;
    /// May be null. It must last until the body has ended.
    const ledger::Layout* plan = nullptr;
    /// Holds freed blocks from the start, which saves an eager body a wait at its first exposure.
    bool expects_exposure = false;
    /// An eager barrier stalls the device, so the arena grows in its place until this much is held.
    std::size_t most_held_bytes = 0;
    /// CUDA walks the whole graph for each barrier. After this many nodes in all, a barrier is only
    /// tried once enough memory is held to be worth it.
    std::size_t barrier_budget = 0;
    /// Runs the library's own waits so that they are not taken for the user's.
    void (*unwatched)(const std::function<void()>& work) = nullptr;
  };

  Temporaries(Device& device, CaptureLog& log, const Options& options);

  ledger::FrameBook& book() { return book_; }

  /// Notes a use of a block, which gets its `id` and its memory at the first. Returns its address.
  /// `exposes` says that the address may be used on a stream that the library does not know.
  std::byte* use(std::optional<Id>& id, const Storage& storage, bool exposes);
  void free(Id id);
  void next_operation();
  /// To be called before a fork or an arm opens, within which nothing can be released.
  void release_if_safe();
  /// The next segment's graph runs after all of this one's.
  void end_segment();

 private:
  void expose();
  void note_loose_memory();
  Id place(const Storage& storage);
  bool try_to_back(Id id);
  void poison(ledger::Range range);

  Device& device_;
  CaptureLog& log_;
  Options options_;
  ledger::FrameBook book_;
  std::size_t operations_ = 0;
  std::size_t walked_nodes_ = 0;
  std::size_t noted_loose_ = 0;
  cuda::Nodes after_loose_;  // They come after every use of the memory that is loose.
};

}  // namespace stepgraph::detail

// Scratch memory for Thrust's algorithms inside a step.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <unordered_map>

#include "stepgraph/queue.hpp"

namespace stepgraph {

/// Gives Thrust its scratch memory from a queue, so that its algorithms can be captured:
///
///     sg::Allocator scratch{frame};
///     thrust::sort(thrust::cuda::par_nosync(scratch).on(frame.stream()), first, last);
class Allocator {
 public:
  /// Thrust asks for its scratch in bytes.
  using value_type = char;

  /// `queue` must outlive the Allocator and its copies, which all share their blocks.
  explicit Allocator(Queue& queue) : queue_{&queue}, blocks_{std::make_shared<Blocks>()} {}

  /// Uninitialised memory from the queue, held until it is deallocated or the last copy of the
  /// Allocator goes. From a Frame or a Fork it is a temporary.
  char* allocate(std::size_t bytes) {
    auto block = queue_->empty<std::uint8_t>({bytes}, "scratch");
    auto* address = reinterpret_cast<char*>(block.data());
    blocks_->emplace(address, std::move(block));
    return address;
  }

  /// Frees a block in stream order, so work that is already queued may still use it.
  void deallocate(char* address, std::size_t /*bytes*/) noexcept { blocks_->erase(address); }

 private:
  using Blocks = std::unordered_map<char*, AnyTensor>;

  Queue* queue_;
  std::shared_ptr<Blocks> blocks_;  // Shared, because allocators are copied.
};

}  // namespace stepgraph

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
  using value_type = char;

  explicit Allocator(Queue& queue) : queue_{&queue}, blocks_{std::make_shared<Blocks>()} {}

  char* allocate(std::size_t bytes) {
    auto block = queue_->empty<std::uint8_t>({bytes}, "scratch");
    auto* address = reinterpret_cast<char*>(block.data());
    blocks_->emplace(address, std::move(block));
    return address;
  }

  void deallocate(char* address, std::size_t /*bytes*/) noexcept { blocks_->erase(address); }

 private:
  using Blocks = std::unordered_map<char*, AnyTensor>;

  Queue* queue_;
  std::shared_ptr<Blocks> blocks_;  // Shared, because allocators are copied.
};

}  // namespace stepgraph

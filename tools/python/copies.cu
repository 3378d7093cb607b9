#include "copies.hpp"

#include <algorithm>

#include "cuda/check.hpp"

namespace stepgraph::python {
namespace {

constexpr unsigned threads = 256;
constexpr std::size_t block_bytes = 2 * sizeof(uint4) * threads;

struct Batch {
  static constexpr unsigned capacity = 32;
  struct Item {
    std::byte* to;
    std::uint64_t source;
    std::size_t bytes;
    unsigned end_block;
    unsigned is_value;
  };

  Item items[capacity];
};

template <class Word>
__device__ void copy_words(std::byte* to, const std::byte* from, std::size_t bytes) {
  for (unsigned i = threadIdx.x; i < bytes / sizeof(Word); i += threads) {
    reinterpret_cast<Word*>(to)[i] = reinterpret_cast<const Word*>(from)[i];
  }
}

__global__ void __launch_bounds__(threads) copy_batch(const __grid_constant__ Batch batch) {
  unsigned at = 0;
  while (batch.items[at].end_block <= blockIdx.x) ++at;
  const Batch::Item& item = batch.items[at];
  const auto* from = reinterpret_cast<const std::byte*>(item.source);
  if (item.is_value != 0) {
    if (threadIdx.x < item.bytes) item.to[threadIdx.x] = std::byte(item.source >> 8 * threadIdx.x);
    return;
  }
  const std::size_t first =
      (blockIdx.x - (at > 0 ? batch.items[at - 1].end_block : 0)) * block_bytes;
  const std::size_t bytes = min(block_bytes, item.bytes - first);
  const auto bits = reinterpret_cast<std::uintptr_t>(item.to) | item.source | bytes;
  if (bits % sizeof(uint4) == 0) return copy_words<uint4>(item.to + first, from + first, bytes);
  if (bits % sizeof(int) == 0) return copy_words<int>(item.to + first, from + first, bytes);
  copy_words<std::byte>(item.to + first, from + first, bytes);
}

}  // namespace

void copy_together(cudaStream_t stream, std::span<const Copy> copies) {
  while (!copies.empty()) {
    const std::size_t count = std::min<std::size_t>(copies.size(), Batch::capacity);
    Batch batch{};
    std::size_t blocks = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const auto [to, source, bytes, is_value] = copies[i];
      blocks += (bytes + block_bytes - 1) / block_bytes;
      batch.items[i] = {reinterpret_cast<std::byte*>(to), source, bytes,
                        static_cast<unsigned>(blocks), is_value ? 1U : 0U};
    }
    copies = copies.subspan(count);
    if (blocks == 0) continue;
    copy_batch<<<static_cast<unsigned>(blocks), threads, 0, stream>>>(batch);
    cuda::check_last_error("copy a step's tensors");
  }
}

}  // namespace stepgraph::python

#include "copies.hpp"

#include <algorithm>

#include "cuda/check.hpp"

namespace stepgraph::python {
namespace {

constexpr unsigned threads = 256;
constexpr std::size_t block_bytes = 2 * sizeof(uint4) * threads;

struct Item {
  std::byte* to;
  std::uint64_t source;
  std::size_t bytes;
  unsigned end_block;
  unsigned is_value;
};

struct Batch {
  static constexpr unsigned capacity = 32;

  Item items[capacity];
};

Item item_of(const Copy& copy, unsigned first_block) {
  const auto [to, source, bytes, is_value] = copy;
  const auto blocks = static_cast<unsigned>((bytes + block_bytes - 1) / block_bytes);
  return {reinterpret_cast<std::byte*>(to), source, bytes, first_block + blocks, is_value};
}

template <class Word>
__device__ void write_words(const Item& item, std::size_t first, std::size_t bytes) {
  const ulonglong2 pattern{item.source, item.source};
  auto* to = reinterpret_cast<Word*>(item.to + first);
  const auto* from = reinterpret_cast<const Word*>(item.source + first);
  for (unsigned i = threadIdx.x; i < bytes / sizeof(Word); i += threads) {
    if constexpr (sizeof(Word) == sizeof pattern) {
      to[i] = item.is_value != 0 ? pattern : from[i];
    } else {
      to[i] =
          item.is_value != 0 ? static_cast<Word>(item.source >> i * sizeof(Word) % 8 * 8) : from[i];
    }
  }
}

__device__ void write_block(const Item& item, std::size_t block) {
  const std::size_t first = block * block_bytes;
  const std::size_t bytes = min(block_bytes, item.bytes - first);
  const auto bits =
      reinterpret_cast<std::uintptr_t>(item.to) | (item.is_value != 0 ? 0 : item.source) | bytes;
  if (bits % sizeof(ulonglong2) == 0) return write_words<ulonglong2>(item, first, bytes);
  if (bits % sizeof(unsigned) == 0) return write_words<unsigned>(item, first, bytes);
  write_words<std::uint8_t>(item, first, bytes);
}

__global__ void __launch_bounds__(threads) copy_or_fill(Item item) {
  write_block(item, blockIdx.x);
}

__global__ void __launch_bounds__(threads) copy_batch(const __grid_constant__ Batch batch) {
  unsigned at = 0;
  while (batch.items[at].end_block <= blockIdx.x) ++at;
  write_block(batch.items[at], blockIdx.x - (at > 0 ? batch.items[at - 1].end_block : 0));
}

}  // namespace

void copy_together(cudaStream_t stream, std::span<const Copy> copies) {
  while (!copies.empty()) {
    const std::size_t count = std::min<std::size_t>(copies.size(), Batch::capacity);
    Batch batch{};
    unsigned blocks = 0;
    for (std::size_t i = 0; i < count; ++i) {
      batch.items[i] = item_of(copies[i], blocks);
      blocks = batch.items[i].end_block;
    }
    copies = copies.subspan(count);
    if (blocks == 0) continue;
    copy_batch<<<blocks, threads, 0, stream>>>(batch);
    cuda::check_last_error("copy a step's tensors");
  }
}

cudaGraphNode_t add_copy_kernel(cudaGraph_t graph, const Copy& copy) {
  Item item = item_of(copy, 0);
  void* argument = &item;
  cudaKernelNodeParams launch{};
  launch.func = reinterpret_cast<void*>(copy_or_fill);
  launch.gridDim = dim3{item.end_block};
  launch.blockDim = dim3{threads};
  launch.kernelParams = &argument;
  cudaGraphNode_t node = nullptr;
  cuda::check(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &launch), "add a copy's kernel");
  return node;
}

}  // namespace stepgraph::python

#pragma once

#include "cuda/check.hpp"
#include "tensor/internals.hpp"

namespace stepgraph::detail {

/// Runs a two-pass CUB algorithm, `work(scratch, bytes, stream)`, with scratch from the queue.
template <class Work>
void run_cub(Queue& queue, std::initializer_list<AnyTensor> reads,
             std::initializer_list<AnyTensor> writes, const Work& work) {
  QueueInternals::call(queue, reads, writes, [&](cudaStream_t stream) {
    std::size_t bytes = 0;
    cuda::check(work(nullptr, bytes, stream), "size CUB's scratch memory");
    const auto scratch = queue.empty<std::uint8_t>({bytes}, "CUB scratch");
    cuda::check(work(scratch.data(), bytes, stream), "run a CUB algorithm");
  });
}

}  // namespace stepgraph::detail

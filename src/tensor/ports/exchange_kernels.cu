#include "tensor/ports/exchange_kernels.hpp"

#include <algorithm>

#include "cuda/check.hpp"

namespace stepgraph::detail {
namespace {

constexpr unsigned threads = 1024;

unsigned blocks_for(std::uint64_t chunks) {
  return static_cast<unsigned>(std::clamp<std::uint64_t>((chunks + threads - 1) / threads, 1, 128));
}

// Host memory changes between launches, so it is read past the caches.
__global__ void __launch_bounds__(threads)
    begin_iteration(const Ticket* tickets, const std::uint64_t* sequence, StepState* state) {
  __shared__ uint4 words[sizeof(Ticket) / chunk_bytes];
  const auto* from_host = reinterpret_cast<const uint4*>(&tickets[*sequence % ticket_count]);
  if (threadIdx.x < sizeof(Ticket) / chunk_bytes)
    words[threadIdx.x] = __ldcv(from_host + threadIdx.x);
  __syncthreads();

  const auto& ticket = *reinterpret_cast<const Ticket*>(words);
  const unsigned first = blockIdx.x * threads + threadIdx.x;
  if (first == 0) *state = ticket.state;
  unsigned at = 0;
  for (std::uint64_t chunk = first; chunk < ticket.chunks; chunk += gridDim.x * threads) {
    while (at + 1 < ticket.transfer_count && ticket.transfers[at + 1].chunks_before <= chunk) ++at;
    const Transfer& transfer = ticket.transfers[at];
    const std::uint64_t i = chunk - transfer.chunks_before;
    static_cast<uint4*>(transfer.to)[i] = __ldcv(static_cast<const uint4*>(transfer.from) + i);
  }
}

__device__ void publish(const Publication& output, std::uint64_t sequence, unsigned first,
                        unsigned stride) {
  uint4* slot = static_cast<uint4*>(output.ring) + sequence % output.depth * output.chunks;
  for (std::uint64_t i = first; i < output.chunks; i += stride) {
    slot[i] = static_cast<const uint4*>(output.from)[i];
  }
}

__global__ void __launch_bounds__(threads)
    publish_output(Publication output, const std::uint64_t* sequence) {
  publish(output, *sequence, blockIdx.x * threads + threadIdx.x, gridDim.x * threads);
  __threadfence_system();
}

/// The outputs that the last kernel publishes itself, with a warp for each.
struct SmallOutputs {
  static constexpr unsigned capacity = 8;
  static constexpr std::uint64_t most_chunks = 128;

  Publication outputs[capacity];
};

__global__ void end_iteration(const __grid_constant__ SmallOutputs small, std::uint64_t* sequence,
                              std::uint64_t* finished) {
  const std::uint64_t current = *sequence;
  const Publication& output = small.outputs[threadIdx.y];
  if (output.chunks > 0) publish(output, current, threadIdx.x, blockDim.x);
  __syncthreads();
  if (threadIdx.x != 0 || threadIdx.y != 0) return;
  *sequence = current + 1;
  __threadfence_system();  // It also covers the writes that this thread saw through the barrier.
  *static_cast<volatile std::uint64_t*>(finished) = current + 1;
}

__global__ void pass_section(cuda::Waiter::Name name, const std::uint64_t* sequence,
                             std::uint64_t* section) {
  *static_cast<volatile std::uint64_t*>(section) = *sequence << cuda::Waiter::name_bits | name;
  __threadfence_system();
}

}  // namespace

bool is_exchange_kernel(std::string_view name) {
  const auto has = [name](const char* part) { return name.find(part) != std::string_view::npos; };
  return name.starts_with("_ZN9stepgraph6detail") &&
         (has("begin_iteration") || has("publish_output") || has("end_iteration"));
}

void launch_mark(cudaStream_t stream, cuda::Waiter::Name name, const std::uint64_t* sequence,
                 std::uint64_t* section) {
  pass_section<<<1, 1, 0, stream>>>(name, sequence, section);
  cuda::check_last_error("mark a section");
}

void launch_begin(cudaStream_t stream, const Ticket* tickets, const std::uint64_t* sequence,
                  StepState* state, std::uint64_t expected_chunks) {
  begin_iteration<<<blocks_for(expected_chunks), threads, 0, stream>>>(tickets, sequence, state);
  cuda::check_last_error("begin an iteration");
}

void launch_end(cudaStream_t stream, std::span<const Publication> publications,
                std::uint64_t* sequence, std::uint64_t* finished) {
  SmallOutputs small{};
  unsigned count = 0;
  for (const Publication& output : publications) {
    if (output.chunks <= SmallOutputs::most_chunks && count < SmallOutputs::capacity) {
      small.outputs[count++] = output;
    } else {
      publish_output<<<blocks_for(output.chunks), threads, 0, stream>>>(output, sequence);
    }
  }
  end_iteration<<<1, dim3{32, std::max(count, 1U)}, 0, stream>>>(small, sequence, finished);
  cuda::check_last_error("end an iteration");
}

}  // namespace stepgraph::detail

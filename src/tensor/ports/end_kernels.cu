// How the host hears of an iteration: its outputs, its sections and its end.
#include "cuda/check.hpp"
#include "stepgraph/arguments.hpp"
#include "tensor/ports/exchange_kernels.cuh"

namespace stepgraph::detail {
namespace {

__device__ uint4* slot_of(const Publication& output, std::uint64_t sequence) {
  const std::uint64_t slot_chunks = output.tagged_words > 0 ? 2 * output.chunks : output.chunks;
  return static_cast<uint4*>(output.ring) + sequence % output.depth * slot_chunks;
}

/// A warp has enough threads for a tagged output.
__device__ void publish(const Publication& output, uint4* slot, std::uint64_t sequence,
                        unsigned first, unsigned stride) {
  if (output.tagged_words == 0) {
    for (std::uint64_t i = first; i < output.chunks; i += stride) {
      slot[i] = __ldcg(static_cast<const uint4*>(output.from) + i);
    }
  } else if (first < output.tagged_words) {
    reinterpret_cast<volatile TaggedWord*>(slot)[first] =
        tag_of(sequence) << 32U | __ldcg(static_cast<const unsigned*>(output.from) + first);
  }
}

__global__ void __launch_bounds__(block_chunks)
    publish_output(Publication output, const Mailbox* mailbox) {
  publish(output, slot_of(output, mailbox->sequence), mailbox->sequence,
          blockIdx.x * block_chunks + threadIdx.x, gridDim.x * block_chunks);
  __threadfence_system();
}

/// The outputs that the last kernel publishes itself, with a warp for each.
struct SmallOutputs {
  static constexpr unsigned capacity = 8;
  static constexpr std::uint64_t most_chunks = 128;

  Publication outputs[capacity];
  std::uint64_t untagged;
};

// It may start early. Only the iteration before wrote `sequence`, so that is safe to read by then.
__global__ void end_iteration(const __grid_constant__ SmallOutputs small, TicketRing* ring,
                              Mailbox* mailbox, std::uint64_t* finished) {
  const std::uint64_t current = mailbox->sequence;
  const Publication output = small.outputs[threadIdx.y];
  uint4* slot = output.chunks > 0 ? slot_of(output, current) : nullptr;
  asm volatile("" : "+l"(slot));  // Keeps the division ahead of the wait.
  EarlyStart{}.wait();
  const Ending ending = *static_cast<volatile Ending*>(&mailbox->ending);
  publish(output, slot, current, threadIdx.x, blockDim.x);
  __syncthreads();
  if (threadIdx.x != 0 || threadIdx.y != 0) return;
  mailbox->sequence = current + 1;
  if (ending == Ending::timed) {
    ring->nanoseconds[current % ticket_count] = nanoseconds_now() - mailbox->began;
  }
  // The fence also covers the writes that this thread saw through the barrier.
  if (ending != Ending::unfenced || small.untagged > 0) __threadfence_system();
  *static_cast<volatile std::uint64_t*>(finished) = current + 1;
}

__global__ void pass_section(cuda::Waiter::Name name, const Mailbox* mailbox,
                             std::uint64_t* section) {
  *static_cast<volatile std::uint64_t*>(section) =
      mailbox->sequence << cuda::Waiter::name_bits | name;
  __threadfence_system();
}

}  // namespace

bool is_exchange_kernel(std::string_view name) {
  const auto has = [name](const char* part) { return name.find(part) != std::string_view::npos; };
  return name.starts_with("_ZN9stepgraph6detail") &&
         (has("begin_iteration") || has("publish_output") || has("end_iteration"));
}

void launch_mark(cudaStream_t stream, cuda::Waiter::Name name, const Mailbox* mailbox,
                 std::uint64_t* section) {
  pass_section<<<1, 1, 0, stream>>>(name, mailbox, section);
  cuda::check_last_error("mark a section");
}

void launch_end(cudaStream_t stream, std::span<const Publication> publications, TicketRing* ring,
                Mailbox* mailbox, std::uint64_t* finished) {
  SmallOutputs small{};
  unsigned count = 0;
  for (const Publication& output : publications) {
    if (output.chunks <= SmallOutputs::most_chunks && count < SmallOutputs::capacity) {
      small.outputs[count++] = output;
      if (output.tagged_words == 0) ++small.untagged;
    } else {
      publish_output<<<blocks_for(output.chunks), block_chunks, 0, stream>>>(output, mailbox);
    }
  }
  end_iteration<<<1, dim3{32, std::max(count, 1U)}, 0, stream>>>(small, ring, mailbox, finished);
  cuda::check_last_error("end an iteration");
}

// Code that was compiled for a card before Hopper has no wait in it, whatever card runs it.
bool can_end_start_early() {
  cudaFuncAttributes attributes{};
  cuda::check(cudaFuncGetAttributes(&attributes, end_iteration), "look up a kernel");
  return attributes.ptxVersion >= 90;
}

}  // namespace stepgraph::detail

#include "tensor/ports/exchange_kernels.hpp"

#include <algorithm>
#include <type_traits>

#include "cuda/check.hpp"
#include "stepgraph/arguments.hpp"

namespace stepgraph::detail {
namespace {

constexpr unsigned threads = 1024;
constexpr unsigned header_chunks = sizeof(Ticket::Header) / chunk_bytes;
static_assert(Ticket::most_payload_chunks == threads);

unsigned blocks_for(std::uint64_t chunks) {
  return static_cast<unsigned>(std::clamp<std::uint64_t>((chunks + threads - 1) / threads, 1, 128));
}

__device__ const uint4* chunks_of(const Ticket& ticket) {
  return reinterpret_cast<const uint4*>(&ticket);
}

__device__ std::int64_t nanoseconds_now() {
  std::int64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

/// The compiler would put a plain load off until it knows that the value is needed.
template <class T>
__device__ T load_now(const T& value) {
  // Clang has no such load for `long`.
  using Word = std::conditional_t<sizeof(T) == 8, unsigned long long, T>;
  return static_cast<T>(__ldcg(reinterpret_cast<const Word*>(&value)));
}

/// `at` is a transfer at or before the one that has `chunk`.
__device__ unsigned find_transfer(const Ticket::Header& header, std::uint64_t chunk, unsigned at) {
  while (at + 1 < header.transfer_count && header.transfers[at + 1].chunks_before <= chunk) ++at;
  return at;
}

__device__ void open_iteration(Mailbox* mailbox, StepState* state, StepState now, Ending ending) {
  *state = now;
  mailbox->ending = ending;
  if (ending == Ending::timed) mailbox->began = nanoseconds_now();
}

// Host memory changes between launches, so it is read past the caches. What is likely to be in the
// payload is asked for with the header, which saves a round trip.
__device__ __noinline__ void begin_from_host(const Ticket& ticket, Mailbox* mailbox,
                                             StepState* state, unsigned likely_chunks) {
  __shared__ uint4 header_words[header_chunks];
  const unsigned first = blockIdx.x * blockDim.x + threadIdx.x;
  const uint4* payload = chunks_of(ticket) + header_chunks;
  uint4 word = first < likely_chunks ? __ldcv(payload + first) : uint4{};
  if (threadIdx.x < header_chunks)
    header_words[threadIdx.x] = __ldcv(chunks_of(ticket) + threadIdx.x);
  __syncthreads();

  const auto& header = *reinterpret_cast<const Ticket::Header*>(header_words);
  unsigned at = 0;
  for (std::uint64_t chunk = first; chunk < header.chunks; chunk += gridDim.x * blockDim.x) {
    at = find_transfer(header, chunk, at);
    const Transfer& transfer = header.transfers[at];
    const std::uint64_t i = chunk - transfer.chunks_before;
    if (transfer.from != nullptr) {
      word = __ldcv(static_cast<const uint4*>(transfer.from) + i);
    } else if (chunk != first || chunk >= likely_chunks) {
      word = __ldcv(payload + chunk);
    }
    static_cast<uint4*>(transfer.to)[i] = word;
  }
  if (first == 0) open_iteration(mailbox, state, header.state, header.ending);
}

// The whole body waits for this kernel. So its loads come first, and none depends on another.
__global__ void __launch_bounds__(threads)
    begin_iteration(const TicketRing* ring, Mailbox* mailbox, StepState* state,
                    unsigned likely_chunks) {
  const FetchedTicket& fetched = mailbox->fetched;
  const std::uint64_t sequence = load_now(mailbox->sequence);
  const std::uint64_t number = load_now(fetched.number);
  const StepState now{load_now(fetched.state.iteration), load_now(fetched.state.seed)};
  const auto ending = static_cast<Ending>(load_now(fetched.ending));
  const unsigned chunks = load_now(fetched.chunks);
  auto* const target = reinterpret_cast<uint4*>(load_now(fetched.targets[threadIdx.x]));
  const uint4 word = load_now(fetched.payload[threadIdx.x]);
  const bool is_fetched = number == sequence + 1;
  const bool copies = is_fetched && blockIdx.x == 0;
  if (copies && threadIdx.x < chunks) *target = word;
  if (copies && threadIdx.x == 0) open_iteration(mailbox, state, now, ending);
  for (unsigned i = threadIdx.x + blockDim.x; copies && i < chunks; i += blockDim.x) {
    *reinterpret_cast<uint4*>(fetched.targets[i]) = fetched.payload[i];
  }
  if (is_fetched) return;
  begin_from_host(ring->tickets[sequence % ticket_count], mailbox, state, likely_chunks);
}

/// Few, so that the block finds room beside the body's kernels.
constexpr unsigned fetch_threads = 128;

__device__ std::uint64_t acquire_from_host(const std::uint64_t* word) {
  std::uint64_t value = 0;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
  asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
#else
  value = *static_cast<const volatile std::uint64_t*>(word);
  __threadfence_system();
#endif
  return value;
}

__global__ void __launch_bounds__(fetch_threads)
    fetch_next_ticket(const TicketRing* ring, Mailbox* mailbox) {
  constexpr unsigned rounds = Ticket::most_payload_chunks / fetch_threads;
  __shared__ uint4 header_words[header_chunks];
  __shared__ std::uint64_t seal;
  const std::uint64_t next = mailbox->sequence + 1;
  if (threadIdx.x == 0) seal = acquire_from_host(&ring->seals[next % ticket_count]);
  __syncthreads();
  if (seal >> TicketRing::size_bits != next + 1) return;

  const unsigned chunks = seal % (1U << TicketRing::size_bits);
  const uint4* from = chunks_of(ring->tickets[next % ticket_count]);
  uint4 words[rounds] = {};  // All loads come before any store, so that they share one round trip.
  for (unsigned i = 0, chunk = threadIdx.x; i < rounds; ++i, chunk += fetch_threads) {
    if (chunk < chunks) words[i] = __ldcv(from + header_chunks + chunk);
  }
  if (threadIdx.x < header_chunks) header_words[threadIdx.x] = __ldcv(from + threadIdx.x);
  __syncthreads();

  const auto& header = *reinterpret_cast<const Ticket::Header*>(header_words);
  FetchedTicket& fetched = mailbox->fetched;
#pragma unroll
  for (unsigned i = 0, at = 0; i < rounds; ++i) {
    const unsigned chunk = threadIdx.x + i * fetch_threads;
    if (chunk >= chunks) break;
    at = find_transfer(header, chunk, at);
    const Transfer& transfer = header.transfers[at];
    fetched.targets[chunk] = reinterpret_cast<std::uintptr_t>(transfer.to) +
                             (chunk - transfer.chunks_before) * chunk_bytes;
    fetched.payload[chunk] = words[i];
  }
  if (threadIdx.x != 0) return;
  fetched.number = next + 1;
  fetched.state = header.state;
  fetched.chunks = chunks;
  fetched.ending = static_cast<std::uint32_t>(header.ending);
}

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

__global__ void __launch_bounds__(threads)
    publish_output(Publication output, const Mailbox* mailbox) {
  publish(output, slot_of(output, mailbox->sequence), mailbox->sequence,
          blockIdx.x * threads + threadIdx.x, gridDim.x * threads);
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

void launch_begin(cudaStream_t stream, const TicketRing* ring, Mailbox* mailbox, StepState* state,
                  std::uint64_t expected_chunks) {
  // Of more than a payload, most lies elsewhere, and the rest is likely to be a few Values.
  constexpr std::uint64_t few_chunks = 32;
  const auto likely = static_cast<unsigned>(
      expected_chunks <= Ticket::most_payload_chunks ? expected_chunks : few_chunks);
  constexpr unsigned few_threads = 256;  // They start 0.2 us sooner.
  const unsigned block = expected_chunks <= few_threads ? few_threads : threads;
  begin_iteration<<<blocks_for(expected_chunks), block, 0, stream>>>(ring, mailbox, state, likely);
  cuda::check_last_error("begin an iteration");
}

cudaGraphNode_t add_fetch(cudaGraph_t graph, const TicketRing* ring, Mailbox* mailbox) {
  void* arguments[] = {static_cast<void*>(&ring), static_cast<void*>(&mailbox)};
  const cudaKernelNodeParams launch{
      reinterpret_cast<void*>(fetch_next_ticket), 1, fetch_threads, 0, arguments, nullptr};
  cudaGraphNode_t node = nullptr;
  cuda::check(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &launch), "add a node to the graph");
  return node;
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
      publish_output<<<blocks_for(output.chunks), threads, 0, stream>>>(output, mailbox);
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

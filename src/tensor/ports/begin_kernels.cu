// How a ticket reaches its iteration.
#include <type_traits>

#include "cuda/check.hpp"
#include "tensor/ports/exchange_kernels.cuh"

namespace stepgraph::detail {
namespace {

constexpr unsigned header_chunks = sizeof(Ticket::Header) / chunk_bytes;
static_assert(Ticket::most_payload_chunks == block_chunks);

__device__ const uint4* chunks_of(const Ticket& ticket) {
  return reinterpret_cast<const uint4*>(&ticket);
}

/// The compiler would put a plain load off until it knows that the value is needed.
template <class T>
__device__ T load_now(const T& value) {
  // Clang has no such load for `long`.
  using Word = std::conditional_t<sizeof(T) == 8, unsigned long long, T>;
  return static_cast<T>(__ldcg(reinterpret_cast<const Word*>(&value)));
}

/// A block of 1024 takes 0.2 us longer. The size is fixed, as are the arguments, because
/// stepgraph-check compares this launch from step to step like any other.
constexpr unsigned begin_threads = 256;

/// A thread's chunks. All are loaded before any is stored, so that they share one round trip.
struct Copies {
  static constexpr unsigned count = block_chunks / begin_threads;

  __device__ void store() const {
#pragma unroll
    for (unsigned k = 0; k < count; ++k) {
      if (targets[k] != nullptr) *targets[k] = words[k];
    }
  }

  uint4* targets[count] = {};
  uint4 words[count] = {};
};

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

// Host memory changes between launches, so it is read past the caches. The payload's start is asked
// for with the header, which saves small ports a round trip.
__device__ __noinline__ void begin_from_host(const Ticket& ticket, Mailbox* mailbox,
                                             StepState* state) {
  __shared__ uint4 header_words[header_chunks];
  const uint4* payload = chunks_of(ticket) + header_chunks;
  const uint4 early = blockIdx.x == 0 ? __ldcv(payload + threadIdx.x) : uint4{};
  if (threadIdx.x < header_chunks)
    header_words[threadIdx.x] = __ldcv(chunks_of(ticket) + threadIdx.x);
  __syncthreads();

  const auto& header = *reinterpret_cast<const Ticket::Header*>(header_words);
  const unsigned first = blockIdx.x * block_chunks + threadIdx.x;
  unsigned at = 0;
  for (std::uint64_t base = first; base < header.chunks; base += gridDim.x * block_chunks) {
    Copies copies;
#pragma unroll
    for (unsigned k = 0; k < Copies::count; ++k) {
      const std::uint64_t chunk = base + k * begin_threads;
      if (chunk >= header.chunks) break;
      at = find_transfer(header, chunk, at);
      const Transfer& transfer = header.transfers[at];
      const std::uint64_t i = chunk - transfer.chunks_before;
      const auto* from = static_cast<const uint4*>(transfer.from);
      copies.targets[k] = static_cast<uint4*>(transfer.to) + i;
      copies.words[k] = from == nullptr && chunk < begin_threads
                            ? early
                            : __ldcv(from != nullptr ? from + i : payload + chunk);
    }
    copies.store();
  }
  if (first == 0) open_iteration(mailbox, state, header.state, header.ending);
}

__device__ __noinline__ void copy_rest(const FetchedTicket& fetched, unsigned chunks) {
  Copies copies;
#pragma unroll
  for (unsigned k = 1; k < Copies::count; ++k) {
    const unsigned chunk = threadIdx.x + k * begin_threads;
    if (chunk >= chunks) break;
    copies.targets[k] = reinterpret_cast<uint4*>(fetched.targets[chunk]);
    copies.words[k] = fetched.payload[chunk];
  }
  copies.store();
}

// The whole body waits for this kernel. So its loads come first, and none depends on another.
__global__ void __launch_bounds__(begin_threads)
    begin_iteration(const TicketRing* ring, Mailbox* mailbox, StepState* state) {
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
  if (copies && chunks > begin_threads) copy_rest(fetched, chunks);
  if (!is_fetched) begin_from_host(ring->tickets[sequence % ticket_count], mailbox, state);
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

}  // namespace

void launch_begin(cudaStream_t stream, const TicketRing* ring, Mailbox* mailbox, StepState* state,
                  std::uint64_t expected_chunks) {
  begin_iteration<<<blocks_for(expected_chunks), begin_threads, 0, stream>>>(ring, mailbox, state);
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

}  // namespace stepgraph::detail

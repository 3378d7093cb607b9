// The first and last kernel of every iteration. See Note [Tickets] in exchange.hpp.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <span>
#include <string_view>

#include "cuda/waiter.hpp"
#include "stepgraph/random.hpp"

namespace stepgraph::detail {

inline constexpr std::uint64_t ticket_count = cuda::most_in_flight;
/// Ports move whole chunks, so their buffers are padded to this.
inline constexpr std::size_t chunk_bytes = 16;

struct Transfer {
  const void* from;
  void* to;
  std::uint64_t chunks_before;  ///< In this ticket's earlier transfers.
};

/// What the host tells one iteration. It is small enough to cross the bus in one round trip.
struct alignas(chunk_bytes) Ticket {
  static constexpr std::size_t capacity = 20;

  StepState state;
  std::uint64_t transfer_count;
  std::uint64_t chunks;
  Transfer transfers[capacity];
};

/// Copies `chunks` from a port's device buffer to slot `sequence % depth` of its host ring.
struct Publication {
  const void* from;
  void* ring;
  std::uint64_t chunks;
  std::uint64_t depth;
};

/// Whether a kernel of this mangled name begins or ends an iteration.
bool is_exchange_kernel(std::string_view name);

/// `expected_chunks` sizes the grid. Any number is copied correctly.
void launch_begin(cudaStream_t stream, const Ticket* tickets, const std::uint64_t* sequence,
                  StepState* state, std::uint64_t expected_chunks);

/// Writes `Waiter::Marks::section`.
void launch_mark(cudaStream_t stream, cuda::Waiter::Name name, const std::uint64_t* sequence,
                 std::uint64_t* section);

/// Publishes, advances `sequence`, and raises `finished` to it.
void launch_end(cudaStream_t stream, std::span<const Publication> publications,
                std::uint64_t* sequence, std::uint64_t* finished);

}  // namespace stepgraph::detail

// What crosses the bus for each iteration. See Note [Tickets] in exchange.hpp.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/waiter.hpp"
#include "stepgraph/random.hpp"

namespace stepgraph::detail {

inline constexpr std::uint64_t ticket_count = cuda::most_in_flight;
/// Ports move whole chunks, so their buffers are padded to this.
inline constexpr std::size_t chunk_bytes = 16;

struct Transfer {
  const void* from;  ///< Null if the data is in the ticket's payload.
  void* to;
  std::uint64_t chunks_before;  ///< In this ticket's earlier transfers.
};

/// How an iteration's last kernel tells the host that it has ended.
enum class Ending : std::uint8_t {
  fenced,    ///< After everything that the iteration wrote to host memory.
  unfenced,  ///< At once. Only for work that writes device memory alone.
  timed      ///< Fenced, and with the iteration's time.
};

/// What the host tells one iteration.
struct alignas(chunk_bytes) Ticket {
  static constexpr std::size_t capacity = 20;
  static constexpr std::uint32_t most_payload_chunks = 1024;

  struct Header {
    StepState state;
    std::uint64_t chunks;
    std::uint32_t payload_chunks;  ///< The first transfers have their data there, back to back.
    std::uint16_t transfer_count;
    Ending ending;
    Transfer transfers[capacity];
  };

  Header header;
  std::byte payload[most_payload_chunks * chunk_bytes];
};
static_assert(sizeof(Ticket::Header) % chunk_bytes == 0);

/// In pinned memory. Iteration n has entry `n % ticket_count` of each array.
struct TicketRing {
  static constexpr unsigned size_bits = 11;

  /// `(n + 1) << size_bits | payload_chunks`, once ticket n will not change again, if all
  /// of its data is in its payload.
  std::uint64_t seals[ticket_count];
  std::int64_t nanoseconds[ticket_count];  ///< Of a timed iteration.
  Ticket tickets[ticket_count];
};
static_assert(Ticket::most_payload_chunks >> TicketRing::size_bits == 0);

/// A ticket in device memory, unpacked so that a thread needs no search and no second load.
struct FetchedTicket {
  std::uint64_t number;  ///< Plus 1.
  StepState state;
  std::uint32_t chunks;
  std::uint32_t ending;
  std::uintptr_t targets[Ticket::most_payload_chunks];
  uint4 payload[Ticket::most_payload_chunks];
};

/// In device memory: what the kernels of one iteration leave for each other, and for the next.
struct Mailbox {
  std::uint64_t sequence;  ///< How many iterations have ended.
  std::int64_t began;      ///< In nanoseconds, if the iteration is timed.
  Ending ending;
  FetchedTicket fetched;
};

/// Four bytes of a small Output, in one store with the proof that they are this iteration's.
using TaggedWord = std::uint64_t;
inline constexpr std::size_t most_tagged_chunks = 8;
/// The upper half of a TaggedWord. It is never 0, which a new ring holds.
constexpr __host__ __device__ std::uint64_t tag_of(std::uint64_t sequence) {
  return static_cast<std::uint32_t>(sequence) | 1U << 31U;
}

/// Copies `chunks` from a port's device buffer to slot `sequence % depth` of its host ring.
struct Publication {
  const void* from;
  void* ring;
  std::uint64_t chunks;
  std::uint32_t depth;
  /// If not 0, only this many are sent, as TaggedWords, and a slot is twice as large.
  std::uint32_t tagged_words;
};

}  // namespace stepgraph::detail

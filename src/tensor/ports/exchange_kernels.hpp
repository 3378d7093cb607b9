// The first and last kernel of every iteration. See Note [Tickets] in exchange.hpp.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <span>
#include <string_view>

#include "tensor/ports/ticket.hpp"

namespace stepgraph::detail {

/// Whether a kernel of this mangled name begins or ends an iteration.
bool is_exchange_kernel(std::string_view name);

/// `expected_chunks` sizes the grid. Any number is copied correctly.
void launch_begin(cudaStream_t stream, const TicketRing* ring, Mailbox* mailbox, StepState* state,
                  std::uint64_t expected_chunks);

/// Adds a node with no edges, which copies the next ticket to the mailbox if it is sealed. It must
/// run between an iteration's first kernel and its last.
cudaGraphNode_t add_fetch(cudaGraph_t graph, const TicketRing* ring, Mailbox* mailbox);

/// Writes `Waiter::Marks::section`.
void launch_mark(cudaStream_t stream, cuda::Waiter::Name name, const Mailbox* mailbox,
                 std::uint64_t* section);

/// Publishes, advances the mailbox's sequence, and raises `finished` to it.
void launch_end(cudaStream_t stream, std::span<const Publication> publications, TicketRing* ring,
                Mailbox* mailbox, std::uint64_t* finished);

/// Whether the last kernel waits for the work before it by itself, on the current device.
bool can_end_start_early();

}  // namespace stepgraph::detail

#pragma once

#include <span>

#include "trace/event.hpp"

namespace stepgraph::detail {

/// Gives one value to every kernel argument that points into this thread's stack. cuBLAS passes the
/// host addresses of alpha and beta beside their values, and its kernels never read them. They move
/// with the depth of the call, which differs between a warm-up, a capture and an audit.
void level_stack_addresses(std::span<trace::Event> events);

}  // namespace stepgraph::detail

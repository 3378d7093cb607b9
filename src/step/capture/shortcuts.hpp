// What takes a replay's ports off its critical path. See Note [Shortcuts] in shortcuts.cpp.
#pragma once

#include "step/capture/recording.hpp"
#include "tensor/ports/exchange.hpp"

namespace stepgraph::detail {

/// Like `instantiate`, for graphs that are launched many times. It leaves them as it found them.
Executable instantiate_for_replay(const Recording& recording, Exchange& exchange);

/// Whether every node of the body declares what it writes, and all of that is device memory.
bool writes_only_device_memory(const Recording& recording, const Pool& pool);

/// Whether it allocates memory itself. CUDA then lets no edge or node be removed from the graph,
/// and lets it have only one executable.
bool allocates(const Recording& recording);

}  // namespace stepgraph::detail

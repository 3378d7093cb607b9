// The driver's functions, as trace events.
#pragma once

#include <cuda.h>

#include <string_view>
#include <vector>

#include "trace/event.hpp"

namespace stepgraph::record {

/// One driver call, as its parameters describe it.
struct Call {
  trace::Event event;
  std::vector<trace::Event> more;       ///< The earlier items of a batch.
  std::vector<std::uint64_t> recorded;  ///< Events that a launch records through its attributes.
  bool names_stream = false;            ///< If so, a stream of 0 is a default stream.
  /// For a pitched copy: the bytes from the first that it reads to the last.
  std::uint64_t source_span = 0;

  // For a launch, whose arguments cannot be copied until their layout is known.
  void* kernel = nullptr;
  void** arguments = nullptr;
  void** packed_arguments = nullptr;
};

/// Fills `call` from CUPTI's parameter struct. `call.event.result` is set beforehand.
using CallReader = void (*)(const void* parameters, Call& call);

/// Null for a function that matters only if it fails. Dispatch is by name, not by callback id, so
/// that one build serves every CUPTI version.
CallReader find_call_reader(std::string_view function);

/// Whether a function of this name puts work on a stream.
bool issues_work(std::string_view function);

/// Each sets `call.event.work`, and the members of that kind.
void read_node(const CUDA_KERNEL_NODE_PARAMS& launch, Call& call);
void read_node(const CUDA_MEMCPY3D& copy, Call& call);
void read_node(const CUDA_MEMSET_NODE_PARAMS& fill, Call& call);
void read_node(const CUDA_HOST_NODE_PARAMS& function, Call& call);

/// Whether the function cannot disturb a capture and is called too often to be worth a callback.
bool is_irrelevant(std::string_view function);

}  // namespace stepgraph::record

#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <span>
#include <tuple>

namespace stepgraph::python {

/// The target, the source and the size, in the current device's memory. If the last member is set,
/// the source is no address but 8 bytes, which are repeated.
using Copy = std::tuple<std::uintptr_t, std::uint64_t, std::size_t, bool>;

/// Makes many copies with few launches. No target may overlap another, or any source.
void copy_together(cudaStream_t stream, std::span<const Copy> copies);

/// Adds a kernel node that has no edges. The size is not 0.
cudaGraphNode_t add_copy_kernel(cudaGraph_t graph, const Copy& copy);

}  // namespace stepgraph::python

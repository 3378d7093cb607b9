#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace stepgraph::cuda {

/// Reads a counter in pinned memory that a kernel raises after writing its results.
std::uint64_t load_flag(std::uint64_t& flag);

/// Spins, then sleeps, until work on `stream` has raised `flag` to `target`. It makes no CUDA call
/// during a short wait. In a long one it notices a fault on the device, and throws CudaError.
void wait_for_flag(std::uint64_t& flag, std::uint64_t target, int device, cudaStream_t stream);

}  // namespace stepgraph::cuda

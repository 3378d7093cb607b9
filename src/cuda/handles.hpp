// Owners of CUDA handles. Each is made on the current device, and destroyed on that device.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>

#include "cuda/check.hpp"
#include "cuda/device_guard.hpp"

namespace stepgraph::cuda {

template <auto Destroy>
struct Deleter {
  int device = 0;

  template <class Handle>
  void operator()(Handle handle) const noexcept {
    clean_up_on(device, [handle] { ignore(Destroy(handle)); });
  }
};

using Stream = std::unique_ptr<CUstream_st, Deleter<cudaStreamDestroy>>;
using Event = std::unique_ptr<CUevent_st, Deleter<cudaEventDestroy>>;
using Graph = std::unique_ptr<CUgraph_st, Deleter<cudaGraphDestroy>>;
using GraphExec = std::unique_ptr<CUgraphExec_st, Deleter<cudaGraphExecDestroy>>;
using Pinned = std::unique_ptr<std::byte, Deleter<cudaFreeHost>>;

int current_device();

/// One that does not synchronize with the default stream.
Stream make_stream();
/// One without timing.
Event make_event();
/// Host memory that kernels can also reach, at the same address. Throws OutOfMemory.
Pinned make_pinned(std::size_t bytes);

/// Waits for all streams of the current device. Unlike cudaDeviceSynchronize, it breaks no capture,
/// on this thread or another.
void wait_for_device();

/// Makes later work on `follower` wait for the work so far on `leader`.
void order_after(cudaStream_t follower, cudaStream_t leader, const Event& event);

}  // namespace stepgraph::cuda

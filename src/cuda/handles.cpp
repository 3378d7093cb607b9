#include "cuda/handles.hpp"

#include "stepgraph/error.hpp"

namespace stepgraph::cuda {

int current_device() {
  int device = 0;
  check(cudaGetDevice(&device), "find the current GPU");
  return device;
}

Stream make_stream() {
  const int device = current_device();
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return {stream, {device}};
}

Event make_event() {
  const int device = current_device();
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  return {event, {device}};
}

Pinned make_pinned(std::size_t bytes) {
  const int device = current_device();
  void* memory = nullptr;
  const cudaError_t status = cudaHostAlloc(&memory, bytes, cudaHostAllocMapped);
  if (status == cudaErrorMemoryAllocation) {
    ignore(status);
    throw OutOfMemory{"out of host memory: could not pin " + std::to_string(bytes) + " bytes",
                      bytes, 0};
  }
  check(status, "pin host memory");
  return {static_cast<std::byte*>(memory), {device}};
}

// The driver lets all work end before it takes pinned memory away. A test holds it to that.
void wait_for_device() {
  constexpr std::size_t most_page_bytes = 65536;
  struct alignas(most_page_bytes) Page {
    std::byte first;
  };
  const auto page = std::make_unique<Page>();
  const RelaxedCaptureMode relaxed;
  check(cudaHostRegister(page.get(), 1, cudaHostRegisterDefault), "finish earlier work");
  check(cudaHostUnregister(page.get()), "finish earlier work");
}

void order_after(cudaStream_t follower, cudaStream_t leader, const Event& event) {
  check(cudaEventRecord(event.get(), leader), "record an event");
  check(cudaStreamWaitEvent(follower, event.get()), "wait for an event");
}

}  // namespace stepgraph::cuda

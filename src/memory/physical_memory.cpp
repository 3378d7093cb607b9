#include "memory/physical_memory.hpp"

#include <fcntl.h>

#include <cstdint>

#include "cuda/check.hpp"
#include "cuda/driver.hpp"

namespace stepgraph::detail {
namespace {

constexpr CUmemAllocationHandleType as_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

CUmemAllocationProp properties(int device, PhysicalMemory::Sharing sharing) {
  CUmemAllocationProp result{};
  result.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  result.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  if (sharing == PhysicalMemory::Sharing::exportable) result.requestedHandleTypes = as_descriptor;
  return result;
}

}  // namespace

PhysicalMemory::PhysicalMemory(int device, std::size_t bytes, Sharing sharing) {
  const CUmemAllocationProp wanted = properties(device, sharing);
  const CUresult status = cuda::driver().create_memory(&handle_, bytes, &wanted, 0);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) return;
  cuda::check(status, sharing == Sharing::none ? "get device memory"
                                               : "get device memory that can be exported");
  release_ = cuda::driver().release_memory;
}

PhysicalMemory::PhysicalMemory(const ledger::Descriptor& exported) {
  // The number itself stands in the pointer's place.
  void* number = reinterpret_cast<void*>(static_cast<std::intptr_t>(exported.get()));
  cuda::check(cuda::driver().import_memory(&handle_, number, as_descriptor),
              "import device memory, which needs this process to see the exporter's GPU");
  release_ = cuda::driver().release_memory;
}

PhysicalMemory::~PhysicalMemory() {
  if (release_ != nullptr) release_(handle_);
}

std::size_t PhysicalMemory::granularity(int device, Sharing sharing) {
  const CUmemAllocationProp wanted = properties(device, sharing);
  std::size_t bytes = 0;
  cuda::check(cuda::driver().granularity(&bytes, &wanted, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
              "use virtual memory on this GPU");
  return bytes;
}

ledger::Descriptor PhysicalMemory::exported() const {
  int number = -1;
  cuda::check(cuda::driver().export_memory(&number, handle_, as_descriptor, 0),
              "export device memory");
  fcntl(number, F_SETFD, FD_CLOEXEC);  // Or any child process would keep the memory alive.
  return ledger::Descriptor{number};
}

}  // namespace stepgraph::detail

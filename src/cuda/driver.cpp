#include "cuda/driver.hpp"

#include <fmt/format.h>

#include "cuda/check.hpp"
#include "stepgraph/error.hpp"

namespace stepgraph::cuda {
namespace {

/// Converts to the type of the field that it initialises.
struct EntryPoint {
  const char* name;

  template <class Function>
  operator Function*() const {
    constexpr unsigned signatures_of = 12040;  // None of those used here has changed since.
    void* address = nullptr;
    cudaDriverEntryPointQueryResult found{};
    check(
        cudaGetDriverEntryPointByVersion(name, &address, signatures_of, cudaEnableDefault, &found),
        "load the CUDA driver");
    if (found != cudaDriverEntryPointSuccess) {
      throw CudaError{fmt::format("the CUDA driver has no {}", name), cudaErrorSymbolNotFound};
    }
    return reinterpret_cast<Function*>(address);
  }
};

Driver load() {
  device_count();
  return {.current_context = EntryPoint{"cuCtxGetCurrent"},
          .push_context = EntryPoint{"cuCtxPushCurrent"},
          .pop_context = EntryPoint{"cuCtxPopCurrent"},
          .context_device = EntryPoint{"cuCtxGetDevice"},
          .stream_context = EntryPoint{"cuStreamGetCtx"},
          .device = EntryPoint{"cuDeviceGet"},
          .retain_primary_context = EntryPoint{"cuDevicePrimaryCtxRetain"},
          .reserve_addresses = EntryPoint{"cuMemAddressReserve"},
          .free_addresses = EntryPoint{"cuMemAddressFree"},
          .create_memory = EntryPoint{"cuMemCreate"},
          .release_memory = EntryPoint{"cuMemRelease"},
          .export_memory = EntryPoint{"cuMemExportToShareableHandle"},
          .import_memory = EntryPoint{"cuMemImportFromShareableHandle"},
          .map = EntryPoint{"cuMemMap"},
          .unmap = EntryPoint{"cuMemUnmap"},
          .set_access = EntryPoint{"cuMemSetAccess"},
          .access = EntryPoint{"cuMemGetAccess"},
          .granularity = EntryPoint{"cuMemGetAllocationGranularity"},
          .allocation_range = EntryPoint{"cuMemGetAddressRange"},
          .kernel_node = EntryPoint{"cuGraphKernelNodeGetParams"},
          .add_kernel_node = EntryPoint{"cuGraphAddKernelNode"},
          .copy_kernel_attributes = EntryPoint{"cuGraphKernelNodeCopyAttributes"},
          .function_name = EntryPoint{"cuFuncGetName"},
          .function_parameter = EntryPoint{"cuFuncGetParamInfo"},
          .kernel_name = EntryPoint{"cuKernelGetName"},
          .kernel_parameter = EntryPoint{"cuKernelGetParamInfo"}};
}

}  // namespace

const Driver& driver() {
  static const Driver loaded = load();
  return loaded;
}

void require_driver(int version, const char* what) {
  int found = 0;
  ignore(cudaDriverGetVersion(&found));
  if (found == 0 || found >= version) return;
  throw CudaError{
      fmt::format("{} needs an NVIDIA driver for CUDA {}.{} or later, and found one for CUDA {}.{}",
                  what, version / 1000, version % 1000 / 10, found / 1000, found % 1000 / 10),
      cudaErrorInsufficientDriver};
}

int device_count() {
  // A runtime works on any driver of its major version, but only from 12.4 on does the driver list
  // a kernel's parameters.
  require_driver(CUDART_VERSION < 13000 ? 12040 : CUDART_VERSION / 1000 * 1000,
                 "no usable GPU: stepgraph");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) return count;
  ignore(status);
  const std::string reason =
      status == cudaErrorInsufficientDriver
          ? fmt::format("no NVIDIA driver for CUDA {} is loaded", CUDART_VERSION / 1000)
          : cudaGetErrorString(status);
  throw CudaError{fmt::format("no usable GPU: {} ({})", reason, cudaGetErrorName(status)), status};
}

int device_of(CUstream stream) {
  CUcontext context = nullptr;
  check(driver().stream_context(stream, &context), "use the borrowed stream");
  check(driver().push_context(context), "switch to the borrowed stream's GPU");
  CUdevice device = 0;
  const CUresult status = driver().context_device(&device);
  driver().pop_context(&context);
  check(status, "find the borrowed stream's GPU");
  return device;
}

bool is_open_to(int device, CUdeviceptr address) {
  const CUmemLocation location{CU_MEM_LOCATION_TYPE_DEVICE, device};
  unsigned long long flags = CU_MEM_ACCESS_FLAGS_PROT_NONE;
  return driver().access(&flags, &location, address) == CUDA_SUCCESS &&
         flags != CU_MEM_ACCESS_FLAGS_PROT_NONE;
}

}  // namespace stepgraph::cuda

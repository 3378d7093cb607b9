// Driver entry points, found at run time so that programs start on a machine with no driver.
#pragma once

#include <cuda.h>

namespace stepgraph::cuda {

struct Driver {
  decltype(&cuCtxGetCurrent) current_context;
  decltype(&cuCtxPushCurrent) push_context;
  decltype(&cuCtxPopCurrent) pop_context;
  decltype(&cuDeviceGet) device;
  decltype(&cuDevicePrimaryCtxRetain) retain_primary_context;
  decltype(&cuMemAddressReserve) reserve_addresses;
  decltype(&cuMemAddressFree) free_addresses;
  decltype(&cuMemCreate) create_memory;
  decltype(&cuMemRelease) release_memory;
  decltype(&cuMemExportToShareableHandle) export_memory;
  decltype(&cuMemImportFromShareableHandle) import_memory;
  decltype(&cuMemMap) map;
  decltype(&cuMemUnmap) unmap;
  decltype(&cuMemSetAccess) set_access;
  decltype(&cuMemGetAccess) access;
  decltype(&cuMemGetAllocationGranularity) granularity;
  decltype(&cuMemGetAddressRange) allocation_range;
  decltype(&cuGraphKernelNodeGetParams) kernel_node;
  decltype(&cuGraphAddKernelNode) add_kernel_node;
  decltype(&cuGraphKernelNodeCopyAttributes) copy_kernel_attributes;
  decltype(&cuFuncGetName) function_name;
  decltype(&cuFuncGetParamInfo) function_parameter;
  decltype(&cuKernelGetName) kernel_name;
  decltype(&cuKernelGetParamInfo) kernel_parameter;
};

/// Throws CudaError, with the reason in one line, if there is no usable GPU.
const Driver& driver();

/// Throws as `driver` does.
int device_count();

/// Whether `address` is in virtual memory that `device` has been given access to.
bool is_open_to(int device, CUdeviceptr address);

}  // namespace stepgraph::cuda

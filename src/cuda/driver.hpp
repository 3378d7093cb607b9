// Driver entry points, found at run time so that programs start on a machine with no driver.
#pragma once

#include <cuda.h>

namespace stepgraph::cuda {

struct Driver {
  decltype(&cuCtxGetCurrent) current_context;
  decltype(&cuCtxPushCurrent) push_context;
  decltype(&cuCtxPopCurrent) pop_context;
  CUresult (*context_device)(CUdevice*);  // Later headers have other versions of these two.
  CUresult (*stream_context)(CUstream, CUcontext*);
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

/// Throws CudaError, with `what` as its subject, if there is a driver and it is for a CUDA before
/// `version`, which is written as CUDA_VERSION is.
void require_driver(int version, const char* what);

/// Throws as `driver` does.
int device_count();

/// The GPU of a stream that the program made. CUDA's own call for this needs version 12.8.
int device_of(CUstream stream);

/// Whether `address` is in virtual memory that `device` has been given access to.
bool is_open_to(int device, CUdeviceptr address);

}  // namespace stepgraph::cuda

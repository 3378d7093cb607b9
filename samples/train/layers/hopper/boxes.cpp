#include "layers/hopper/boxes.hpp"

#include <cudaTypedefs.h>

#include <stdexcept>

namespace train::hopper {
namespace {

/// Looked up at run time, so that the trainer starts on a machine with no driver.
PFN_cuTensorMapEncodeTiled_v12000 find_encoder() {
  void* address = nullptr;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &address, 12000, cudaEnableDefault);
  if (address == nullptr) throw std::runtime_error{"the CUDA driver has no tensor maps"};
  return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(address);
}

}  // namespace

Boxes::operator CUtensorMap() const {
  static const auto encode = find_encoder();
  const cuuint64_t extents[] = {static_cast<cuuint64_t>(matrix.shape()[1]),
                                static_cast<cuuint64_t>(matrix.shape()[0])};
  const cuuint64_t row_bytes = extents[0] * sizeof(Bf16);
  const cuuint32_t box[] = {64, 64};
  const cuuint32_t element_steps[] = {1, 1};
  CUtensorMap map{};
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, matrix.data(), extents, &row_bytes, box,
             element_steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) throw std::runtime_error{"cannot make a tensor map"};
  return map;
}

}  // namespace train::hopper

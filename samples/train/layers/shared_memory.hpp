#pragma once

#include "layers/layers.hpp"

namespace train {

/// Allows `kernel` so much dynamic shared memory. The result goes to its launch.
template <class Kernel>
sg::SharedBytes reserve_shared(sg::Queue& q, Kernel* kernel, std::size_t bytes) {
  q.call({}, {}, [&](cudaStream_t) {  // The call makes the queue's device the current one.
    const cudaError_t status =
        cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel),
                             cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(bytes));
    if (status != cudaSuccess) throw sg::CudaError{"could not reserve shared memory", status};
  });
  return {bytes};
}

}  // namespace train

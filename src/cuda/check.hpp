// CUDA status codes to exceptions.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <string_view>

namespace stepgraph::cuda {

/// Throws CudaError. Clears the runtime's last error, which is now reported.
[[noreturn]] void raise(cudaError_t status, std::string_view action, const char* file, int line);

/// `action` completes "could not ...".
inline void check(cudaError_t status, std::string_view action, const char* file = __builtin_FILE(),
                  int line = __builtin_LINE()) {
  if (status != cudaSuccess) raise(status, action, file, line);
}

/// The driver and the runtime number their errors alike.
inline void check(CUresult status, std::string_view action, const char* file = __builtin_FILE(),
                  int line = __builtin_LINE()) {
  check(static_cast<cudaError_t>(status), action, file, line);
}

/// For clean-up, which has nobody to report to: keeps a failure out of the runtime's last error.
inline void ignore(cudaError_t status) noexcept {
  if (status != cudaSuccess) static_cast<void>(cudaGetLastError());
}

/// Throws the error of an earlier call on this thread that nobody checked, such as a `<<<>>>`.
void check_last_error(std::string_view action);

}  // namespace stepgraph::cuda

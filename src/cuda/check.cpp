#include "cuda/check.hpp"

#include <fmt/format.h>

#include "stepgraph/error.hpp"

namespace stepgraph::cuda {

void raise(cudaError_t status, std::string_view action, const char* file, int line) {
  ignore(status);
  const std::string_view path = file;
  throw CudaError{fmt::format("could not {}: {} ({}, at {}:{})", action, cudaGetErrorString(status),
                              cudaGetErrorName(status), path.substr(path.rfind('/') + 1), line),
                  status};
}

void check_last_error(std::string_view action) {
  const cudaError_t status = cudaGetLastError();
  if (status != cudaErrorNotReady) check(status, action);
}

}  // namespace stepgraph::cuda

#include "cuda/device_guard.hpp"

#include <fmt/format.h>

#include <array>
#include <atomic>

#include "cuda/check.hpp"
#include "cuda/driver.hpp"
#include "stepgraph/error.hpp"

namespace stepgraph::cuda {
namespace {

/// Retained once and for good, as the runtime does.
CUcontext primary_context(int device) {
  static std::array<std::atomic<CUcontext>, 256> contexts{};
  const auto index = static_cast<std::size_t>(device);
  CUcontext context = index < contexts.size() ? contexts[index].load() : nullptr;
  if (context != nullptr) return context;
  const int count = device_count();
  if (device < 0 || device >= count) {
    throw UsageError{fmt::format("there is no GPU {}: this process sees {}", device, count)};
  }
  CUdevice handle = 0;
  check(driver().device(&handle, device), "find the GPU");
  check(driver().retain_primary_context(&context, handle), "open the GPU");
  contexts.at(index) = context;
  return context;
}

}  // namespace

bool enter_device(int device) {
  CUcontext wanted = primary_context(device);
  CUcontext current = nullptr;
  check(driver().current_context(&current), "find the current GPU");
  if (current == wanted) return false;
  check(driver().push_context(wanted), "switch to the context's GPU");
  return true;
}

void leave_device() noexcept {  // NOLINT(bugprone-exception-escape): the driver is loaded.
  CUcontext left = nullptr;
  driver().pop_context(&left);
}

RelaxedCaptureMode::RelaxedCaptureMode() noexcept {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  ignore(cudaThreadExchangeStreamCaptureMode(&mode));
  previous_ = mode;
}

RelaxedCaptureMode::~RelaxedCaptureMode() {
  auto mode = static_cast<cudaStreamCaptureMode>(previous_);
  ignore(cudaThreadExchangeStreamCaptureMode(&mode));
}

}  // namespace stepgraph::cuda

#include "cuda/wait.hpp"

#include <atomic>
#include <chrono>
#include <thread>

#include "cuda/check.hpp"
#include "cuda/device_guard.hpp"
#include "stepgraph/error.hpp"

namespace stepgraph::cuda {

std::uint64_t load_flag(std::uint64_t& flag) {
  return std::atomic_ref{flag}.load(std::memory_order_acquire);
}

void wait_for_flag(std::uint64_t& flag, std::uint64_t target, int device, cudaStream_t stream) {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  constexpr auto spin_time = 1ms;
  constexpr auto fault_period = 100ms;

  if (load_flag(flag) >= target) return;
  const auto began = Clock::now();
  auto last_query = began;
  while (load_flag(flag) < target) {
    const auto now = Clock::now();
    if (now - began < spin_time) continue;
    std::this_thread::sleep_for(20us);
    if (now - last_query < fault_period) continue;
    last_query = now;
    const DeviceGuard guard{device};
    const cudaError_t status = cudaStreamQuery(stream);
    if (status == cudaErrorNotReady) continue;
    check(status, "finish an earlier iteration");
    if (load_flag(flag) < target) throw Error{"the stream is idle, but an iteration never ended"};
  }
}

}  // namespace stepgraph::cuda

#include "library/kernels.hpp"

#include <unistd.h>

#include <fstream>

#include "cuda/check.hpp"

using stepgraph::cuda::check;

namespace {

__device__ std::uint64_t nanoseconds() {
  std::uint64_t time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void add(float* to, float value) { to[blockIdx.x * blockDim.x + threadIdx.x] += value; }

__global__ void add_scaled(float* to, const float* from, const float* scale) {
  to[threadIdx.x] += from[threadIdx.x] * (scale != nullptr ? *scale : 1);
}

__global__ void apply(kernel::Update update) {
  if (update.enabled) *update.to += update.amount;
}

__global__ void log_iteration(std::int64_t* log, const std::int64_t* iteration) {
  log[*iteration] += *iteration + 1;
}

__global__ void count_wrong(int* wrong, const int* batch, int size, const std::int64_t* scalar,
                            const std::int64_t* iteration) {
  for (int i = threadIdx.x; i < size; i += blockDim.x) {
    if (batch[i] != *iteration + i) atomicAdd(wrong, 1);
  }
  if (threadIdx.x == 0 && *scalar != *iteration) atomicAdd(wrong, 1);
}

__global__ void is_multiple(int* flag, const std::int64_t* iteration, int period) {
  *flag = *iteration % period == 0 ? 1 : 0;
}

__global__ void count_down(int* counter) { --*counter; }

__global__ void trap() { __trap(); }

__device__ void spin(int microseconds) {
  for (const auto began = nanoseconds(); nanoseconds() - began < microseconds * 1000ULL;) {
  }
}

__global__ void stay_busy(int microseconds) { spin(microseconds); }

__device__ void mix_into(int* to, const int* from, int salt) {
  to[threadIdx.x] = static_cast<int>(3U * to[threadIdx.x] + from[threadIdx.x] + salt);
}

__global__ void mix(int* to, const int* from, int salt) { mix_into(to, from, salt); }

__global__ void mix_early(sg::EarlyStart start, int* to, const int* from, int salt,
                          int microseconds) {
  start.wait();
  spin(microseconds);
  mix_into(to, from, salt);
}

__global__ void slow_in_company(int* to, const int* running, int amount) {
  int* count = const_cast<int*>(running);
  atomicAdd(count, 1);
  spin(30);
  if (atomicAdd(count, 0) > 1) spin(270);
  atomicSub(count, 1);
  *to += amount;
}

__global__ void blend(int* to, int count, const int* from, int from_count, int salt,
                      kernel::Blend how, int microseconds) {
  spin(microseconds);
  unsigned digested = salt;
  for (int i = 0; i < from_count; ++i) digested = kernel::digest(digested, from[i]);
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    to[i] = kernel::blended(to[i], digested, i, how);
  }
}

__global__ void add_offset(kernel::Roomy roomy) { *roomy.to += static_cast<float>(roomy.offset); }

__global__ void write_to_const(int* /*unused*/, const int* to) { ++*const_cast<int*>(to); }

__global__ void sleep_if(const int* flag, int microseconds) { spin(*flag != 0 ? microseconds : 0); }

__global__ void wait_for_host(const volatile int* flag) {
  for (const auto began = nanoseconds(); *flag == 0 && nanoseconds() - began < 10'000'000'000;) {
  }
}

}  // namespace

void (*const kernel::add)(float*, float) = ::add;
void (*const kernel::add_scaled)(float*, const float*, const float*) = ::add_scaled;
void (*const kernel::log_iteration)(std::int64_t*, const std::int64_t*) = ::log_iteration;
void (*const kernel::count_wrong)(int*, const int*, int, const std::int64_t*,
                                  const std::int64_t*) = ::count_wrong;
void (*const kernel::is_multiple)(int*, const std::int64_t*, int) = ::is_multiple;
void (*const kernel::count_down)(int*) = ::count_down;
void (*const kernel::sleep_if)(const int*, int) = ::sleep_if;
void (*const kernel::mix)(int*, const int*, int) = ::mix;
void (*const kernel::mix_early)(sg::EarlyStart, int*, const int*, int, int) = ::mix_early;
void (*const kernel::write_to_const)(int*, const int*) = ::write_to_const;
void (*const kernel::slow_in_company)(int*, const int*, int) = ::slow_in_company;
void (*const kernel::blend)(int*, int, const int*, int, int, Blend, int) = ::blend;
void (*const kernel::add_offset)(Roomy) = ::add_offset;
void (*const kernel::trap)() = ::trap;
void (*const kernel::apply)(Update) = ::apply;
void (*const kernel::sleep)(int) = ::stay_busy;
void (*const kernel::wait_for_host)(const volatile int*) = ::wait_for_host;

void raw_add(float* to, float value, cudaStream_t stream, unsigned threads) {
  add<<<1, threads, 0, stream>>>(to, value);
}

void raw_add_from(float* to, const float* from, cudaStream_t stream) {
  add_scaled<<<1, 1, 0, stream>>>(to, from, nullptr);
}

void packed_add(float* to, float value, cudaStream_t stream) {
  cudaFunction_t function = nullptr;
  check(cudaGetFuncBySymbol(&function, reinterpret_cast<const void*>(add)), "find a kernel");
  struct {
    float* to;
    float value;
  } packed{to, value};
  std::size_t size = sizeof to + sizeof value;
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                   CU_LAUNCH_PARAM_END};
  check(driver_function<decltype(&cuLaunchKernel)>("cuLaunchKernel")(function, 1, 1, 1, 1, 1, 1, 0,
                                                                     stream, nullptr, extra),
        "launch a kernel");
}

void raw_sleep(int microseconds, cudaStream_t stream) {
  stay_busy<<<1, 1, 0, stream>>>(microseconds);
}

std::int64_t free_device_bytes() {
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "ask for free memory");
  return static_cast<std::int64_t>(free);
}

std::int64_t resident_host_bytes() {
  std::int64_t all = 0;
  std::int64_t resident = 0;
  std::ifstream{"/proc/self/statm"} >> all >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

ForeignStream::ForeignStream() {
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "create a stream");
  check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "create an event");
}

ForeignStream::~ForeignStream() {
  cudaEventDestroy(event_);
  cudaStreamDestroy(stream_);
}

void ForeignStream::fork_from(cudaStream_t other) {
  check(cudaEventRecord(event_, other), "fork");
  check(cudaStreamWaitEvent(stream_, event_), "fork");
}

void ForeignStream::join_to(cudaStream_t other) {
  check(cudaEventRecord(event_, stream_), "join");
  check(cudaStreamWaitEvent(other, event_), "join");
}

Gate::Gate(sg::Context& gpu) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, sizeof(int), cudaHostAllocMapped), "pin a flag");
  flag_ = static_cast<int*>(memory);
  *flag_ = 0;
  gpu.launch(wait_for_host, 1, 1, flag_);
}

Gate::~Gate() {
  open();
  cudaDeviceSynchronize();
  cudaFreeHost(const_cast<int*>(flag_));
}

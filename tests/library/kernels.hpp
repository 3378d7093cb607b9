// Small kernels and helpers for the GPU tests. The kernels are reached through pointers, so that
// the tests themselves are plain C++.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <stepgraph/stepgraph.hpp>
#include <string>
#include <vector>

namespace sg = stepgraph;

namespace kernel {
/// These take one thread for each element.
extern void (*const add)(float* to, float value);
extern void (*const add_scaled)(float* to, const float* from, const float* scale);
/// `to[i] = 3 * to[i] + from[i] + salt`, which depends on the order of launches.
extern void (*const mix)(int* to, const int* from, int salt);
/// The same, but it starts early, and writes only after `microseconds`.
extern void (*const mix_early)(sg::EarlyStart, int* to, const int* from, int salt,
                               int microseconds);
/// It breaks its word, and writes through the pointer to const.
extern void (*const write_to_const)(int* unused, const int* to);
/// One thread. `*to += amount`, which takes ten times as long beside another launch of it. The two
/// find each other through `running`, which they leave as it was.
extern void (*const slow_in_company)(int* to, const int* running, int amount);
enum class Blend { overwrite, accumulate, below_three };
constexpr unsigned digest(unsigned before, int element) {
  return (before ^ before >> 13U) * 2654435761U + static_cast<unsigned>(element);
}
constexpr int blended(int old, unsigned digested, int index, Blend how) {
  if (how == Blend::below_three) return static_cast<int>((digested >> 8U) % 3);
  return static_cast<int>((how == Blend::accumulate ? 3U * old : 0) + digested + index);
}
/// One block. After `microseconds` it digests all of `from`, and then blends that into `to`.
extern void (*const blend)(int* to, int count, const int* from, int from_count, int salt, Blend how,
                           int microseconds);
/// `*to += offset`.
struct Roomy {
  float* to;
  int unused[40];
  std::int64_t offset;
  int more[40];
};
extern void (*const add_offset)(Roomy roomy);
struct Update {
  bool enabled;
  float* to;
  float amount;
};
extern void (*const apply)(Update update);
/// The rest take one thread, unless they say otherwise.
extern void (*const log_iteration)(std::int64_t* log, const std::int64_t* iteration);
/// One block. Counts the elements that are not `*iteration + index`, and a scalar that is not
/// `*iteration`.
extern void (*const count_wrong)(int* wrong, const int* batch, int size, const std::int64_t* scalar,
                                 const std::int64_t* iteration);
/// `*flag` says whether `*iteration` is a multiple of `period`.
extern void (*const is_multiple)(int* flag, const std::int64_t* iteration, int period);
extern void (*const count_down)(int* counter);
extern void (*const sleep_if)(const int* flag, int microseconds);
extern void (*const trap)();
extern void (*const sleep)(int microseconds);
/// Gives up after ten seconds.
extern void (*const wait_for_host)(const volatile int* flag);
}  // namespace kernel

/// As existing code would launch it, with `<<<1, threads, 0, stream>>>`.
void raw_add(float* to, float value, cudaStream_t stream, unsigned threads = 1);
/// `*to += *from`.
void raw_add_from(float* to, const float* from, cudaStream_t stream);
/// Passes the arguments in one buffer, as cuBLAS does.
void packed_add(float* to, float value, cudaStream_t stream);
void raw_sleep(int microseconds, cudaStream_t stream);

template <class T>
T scalar(sg::Context& gpu, const sg::Tensor<T>& tensor) {
  return gpu.download(tensor).at(0);
}

inline sg::StepOptions in_mode(sg::Mode mode, int warm_up = 3) {
  sg::StepOptions options;
  options.mode = mode;
  options.warm_up = warm_up;
  return options;
}

/// For a body that changes from run to run on purpose, to test what lies beneath validation.
inline sg::StepOptions unchecked(sg::Mode mode = sg::Mode::replay, int warm_up = 3) {
  sg::StepOptions options = in_mode(mode, warm_up);
  options.validation.enabled = false;
  return options;
}

inline sg::ContextOptions with_allocator(const std::string& settings) {
  sg::ContextOptions options;
  options.allocator = settings;
  return options;
}

inline void run(sg::Step& step, int times) {
  for (int i = 0; i < times; ++i) step.run();
}

/// A temporary that says whether the iteration is a multiple of `period`.
inline sg::Tensor<int> every(sg::Frame& f, int period) {
  auto flag = f.empty<int>({1});
  f.launch(kernel::is_multiple, 1, 1, flag, f.iteration(), period);
  return flag;
}

/// The one warning that says nothing about a step. It comes under compute-sanitizer.
inline bool is_about_cupti(const std::string& warning) {
  return warning.find("CUDA calls are not watched") != std::string::npos;
}

/// Options under which any warning fails the run.
inline sg::StepOptions strictly(sg::Mode mode = sg::Mode::replay) {
  sg::StepOptions options = in_mode(mode);
  options.on_warning = [](const std::string& text) {
    if (!is_about_cupti(text)) throw std::logic_error{text};
  };
  return options;
}

/// Keeps warnings, in place of printing them.
inline void collect_warnings(sg::StepOptions& options, std::vector<std::string>& warnings) {
  options.on_warning = [&warnings](const std::string& text) {
    if (!is_about_cupti(text)) warnings.push_back(text);
  };
}

template <class Function>
Function driver_function(const char* name) {
  constexpr unsigned version = 4000;  // Which still has the short signature of cuCtxCreate.
  void* address = nullptr;
  cudaGetDriverEntryPointByVersion(name, &address, version, cudaEnableDefault, nullptr);
  return reinterpret_cast<Function>(address);
}

/// The device's free memory, as the driver counts it.
std::int64_t free_device_bytes();
std::int64_t resident_host_bytes();

inline constexpr std::int64_t mebibyte = 1 << 20;

/// A stream that stepgraph does not know, and a way to order it with one that it does.
class ForeignStream {
 public:
  ForeignStream();
  ForeignStream(const ForeignStream&) = delete;
  ForeignStream& operator=(const ForeignStream&) = delete;
  ~ForeignStream();

  cudaStream_t get() const { return stream_; }
  void fork_from(cudaStream_t other);
  void join_to(cudaStream_t other);

 private:
  cudaStream_t stream_ = nullptr;
  cudaEvent_t event_ = nullptr;
};

/// Holds a Context's stream until it is opened, so that a test can see the host run ahead.
class Gate {
 public:
  explicit Gate(sg::Context& gpu);
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate();

  void open() { *flag_ = 1; }

 private:
  volatile int* flag_ = nullptr;
};

#define EVERY_MODE GENERATE(sg::Mode::replay, sg::Mode::recapture, sg::Mode::eager)

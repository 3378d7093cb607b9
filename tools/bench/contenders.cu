#include "contenders.hpp"

#include <chrono>
#include <memory>
#include <stdexcept>

namespace bench {
namespace {

namespace sg = stepgraph;

constexpr int warm_up = 3;
constexpr int threads = 256;
constexpr int blocks = 16;
constexpr int batch_value = 7;
constexpr int scalar_value = 5;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error{cudaGetErrorString(status)};
}

/// The result depends on the order of a tensor's kernels.
__device__ void mix(int* state, const int* batch, const int* scalar, int index) {
  int& own = state[blockIdx.x * threads + threadIdx.x];
  own = static_cast<int>(static_cast<unsigned>(own) * *scalar + batch[threadIdx.x] + index);
}

__global__ void update(int* state, const int* batch, const int* scalar, int index) {
  mix(state, batch, scalar, index);
}

__global__ void update_early(sg::EarlyStart start, int* state, const int* batch, const int* scalar,
                             int index) {
  start.wait();
  mix(state, batch, scalar, index);
}

__global__ void report(int* result, const int* state) { *result = *state; }

sg::Tensor<int> make_state(sg::Context& gpu, const Workload& workload) {
  return gpu.zeros<int>({workload.tensors, blocks * threads});
}

Contender launched_eagerly(sg::Context& gpu, const Workload& workload) {
  const auto state = make_state(gpu, workload);
  const auto launch_all =
      [workload, state, stream = gpu.stream(), batch = gpu.full<int>({threads}, batch_value),
       scalar = gpu.full<int>({1}, scalar_value), result = gpu.zeros<int>({1})] {
        int* first = state.data();
        const int* batch_data = batch.data();
        const int* scalar_data = scalar.data();
        for (int i = 0; i + 1 < workload.kernels; ++i) {
          update<<<blocks, threads, 0, stream>>>(first + i % workload.tensors * blocks * threads,
                                                 batch_data, scalar_data, i);
        }
        report<<<1, 1, 0, stream>>>(result.data(), first);
        check(cudaGetLastError());
      };
  return {"eager", launch_all, state};
}

Contender captured_by_hand(sg::Context& gpu, const Workload& workload) {
  const Contender eager = launched_eagerly(gpu, workload);
  const auto iterate = [eager, stream = gpu.stream(), runs = 0,
                        executable = std::shared_ptr<CUgraphExec_st>{}]() mutable {
    if (!executable && runs++ < warm_up) return eager.iterate();
    if (!executable) {
      cudaGraph_t graph = nullptr;
      cudaGraphExec_t made = nullptr;
      check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
      eager.iterate();
      check(cudaStreamEndCapture(stream, &graph));
      check(cudaGraphInstantiate(&made, graph, 0));
      executable.reset(made, cudaGraphExecDestroy);
      check(cudaGraphDestroy(graph));
    }
    check(cudaGraphLaunch(executable.get(), stream));
  };
  return {"hand-captured", iterate, eager.state};
}

template <class Kernel>
Contender under_step(const char* name, Kernel kernel, sg::Context& gpu, const Workload& workload) {
  const auto state = make_state(gpu, workload);
  sg::Input<int> batch{gpu, {threads}};
  sg::Value<int> scalar{gpu};
  sg::Output<int> result{gpu};
  sg::StepOptions options;
  options.reordering.enabled = true;
  const auto body = [=](sg::Frame& f) {
    for (int i = 0; i + 1 < workload.kernels; ++i) {
      f.launch(kernel, blocks, threads, state[i % workload.tensors], batch, scalar, i);
    }
    f.launch(report, 1, 1, result, state[0]);
  };
  const auto iterate = [=, step = std::make_shared<sg::Step>(gpu, body, options),
                        values = std::vector<int>(threads, batch_value)]() mutable {
    batch.set(values);
    scalar.set(scalar_value);
    step->run();
    result.drain();
  };
  return {name, iterate, state};
}

}  // namespace

std::vector<Contender> make_contenders(sg::Context& gpu, const Workload& workload) {
  std::vector<Contender> all{launched_eagerly(gpu, workload), captured_by_hand(gpu, workload),
                             under_step("stepgraph", update, gpu, workload),
                             under_step("early starts", update_early, gpu, workload)};
  for (Contender& contender : all) {
    for (int i = 0; i < warm_up; ++i) contender.iterate();
    gpu.synchronize();
    const auto began = std::chrono::steady_clock::now();
    contender.iterate();
    contender.capture_seconds = sg::Seconds{std::chrono::steady_clock::now() - began}.count();
  }
  return all;
}

}  // namespace bench

// Gradient descent in plain CUDA. It is right as it stands, and wrong once its step is captured as
// a graph. To see why:
//
//   stepgraph-check -- sample-hazards
#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

constexpr int size = 256;

__global__ void gradient(float* grads, const float* weights) {
  grads[threadIdx.x] = 2 * (weights[threadIdx.x] - 1);
}

__global__ void descend(float* weights, const float* grads, float rate) {
  weights[threadIdx.x] -= rate * grads[threadIdx.x];
}

__global__ void track(float* average, const float* weights) {
  average[threadIdx.x] += 0.5F * (weights[threadIdx.x] - average[threadIdx.x]);
}

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(status));
  std::exit(1);
}

void train_step(float* weights, float* grads, float* average, int step, cudaStream_t stream) {
  gradient<<<1, size, 0, stream>>>(grads, weights);
  descend<<<1, size, 0, stream>>>(weights, grads, 0.4F / (step + 1));
  track<<<1, size>>>(average, weights);
  check(cudaStreamSynchronize(stream));
}

int main(int argc, char** argv) {
  if (argc > 1) {
    const bool version = std::string_view{argv[1]} == "--version";
    std::puts(version ? "sample-hazards " STEPGRAPH_VERSION
                      : "usage: stepgraph-check -- sample-hazards");
    return version || std::string_view{argv[1]} == "--help" ? 0 : 2;
  }
  cudaStream_t stream = nullptr;
  float* memory = nullptr;
  check(cudaStreamCreate(&stream));
  check(cudaMalloc(&memory, 3 * size * sizeof(float)));
  check(cudaMemset(memory, 0, 3 * size * sizeof(float)));

  for (int step = 0; step < 10; ++step) {
    nvtxRangePushA("step");
    train_step(memory, memory + size, memory + 2 * size, step, stream);
    nvtxRangePop();
  }
  float weight = 0;
  check(cudaMemcpy(&weight, memory, sizeof weight, cudaMemcpyDeviceToHost));
  std::printf("weight after 10 steps: %.3f\n", weight);
}

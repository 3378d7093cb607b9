// Stage 1 of docs/tutorial-cpp.md: an ordinary CUDA loop.
#include <nvtx3/nvToolsExt.h>

#include <stdexcept>

#include "../sample_main.hpp"
#include "regression.cuh"

__global__ void descend(float* weights, const float* grads, float rate) {
  weights[threadIdx.x] -= rate * grads[threadIdx.x];
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error{cudaGetErrorString(status)};
}

float* device_zeros(int count) {
  float* memory = nullptr;
  check(cudaMalloc(&memory, count * sizeof(float)));
  check(cudaMemset(memory, 0, count * sizeof(float)));
  return memory;
}

void train() {
  const auto batches = make_batches();
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));
  float* weights = device_zeros(features);
  float* batch = device_zeros(batch_size);
  float* errors = device_zeros(rows);
  float* grads = device_zeros(features);
  float* loss = device_zeros(1);
  const std::size_t bytes = batch_size * sizeof(float);

  float last_loss = 0;
  Clock::time_point began;
  for (int i = 0; i < steps; ++i) {
    if (i == untimed) began = Clock::now();
    nvtxRangePushA("step");
    check(cudaMemcpyAsync(batch, batches[i].data(), bytes, cudaMemcpyHostToDevice, stream));
    predict<<<1, rows, 0, stream>>>(errors, weights, batch);
    mean_square<<<1, 1, 0, stream>>>(loss, errors);
    gradient<<<1, features, 0, stream>>>(grads, errors, batch);
    descend<<<1, features, 0, stream>>>(weights, grads, rate_at(i));
    check(cudaMemcpy(&last_loss, loss, sizeof(float), cudaMemcpyDeviceToHost));
    nvtxRangePop();
  }
  print_result(last_loss, began);
}

int main(int argc, char** argv) {
  return sample_main(argc, argv, "Fits a linear model in plain CUDA.", train);
}

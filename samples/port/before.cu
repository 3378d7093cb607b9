// A plain CUDA and cuBLAS training loop: least squares by gradient descent, with a falling rate.
// before.cu and after.cu differ only in the port to stepgraph.
#include <cublas_v2.h>

#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

#include "../sample_main.hpp"

constexpr int rows = 256;
constexpr int columns = 32;

void check(int status) {
  if (status != 0) throw std::runtime_error{"CUDA or cuBLAS error " + std::to_string(status)};
}

__global__ void subtract(float* errors, const float* targets) {
  errors[threadIdx.x] -= targets[threadIdx.x];
}

__global__ void descend(float* weights, const float* grads, float rate) {
  weights[threadIdx.x] -= rate * grads[threadIdx.x] / rows;
}

float* to_device(const std::vector<float>& values) {
  float* memory = nullptr;
  check(cudaMalloc(&memory, values.size() * sizeof(float)));
  check(cudaMemcpy(memory, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice));
  return memory;
}

void train() {
  std::vector<float> host_inputs(rows * columns);
  std::vector<float> host_targets(rows);
  for (unsigned i = 0, state = 1; i < host_inputs.size(); ++i) {
    state = state * 1664525 + 1013904223;
    host_inputs[i] = static_cast<float>(state >> 8U) * 0x1p-23F - 1;
    host_targets[i % rows] += 3 * host_inputs[i];  // So every weight should become 3.
  }
  float* inputs = to_device(host_inputs);
  float* targets = to_device(host_targets);
  float* errors = to_device(std::vector<float>(rows));
  float* weights = to_device(std::vector<float>(columns));
  float* grads = to_device(std::vector<float>(columns));
  check(cudaDeviceSynchronize());

  cudaStream_t stream = nullptr;
  cublasHandle_t blas = nullptr;
  check(cudaStreamCreate(&stream));
  check(cublasCreate(&blas));
  check(cublasSetStream(blas, stream));
  const float one = 1;
  const float zero = 0;

  const auto iteration = [&](float rate) {
    check(cublasSgemv(blas, CUBLAS_OP_N, rows, columns, &one, inputs, rows, weights, 1, &zero,
                      errors, 1));
    subtract<<<1, rows, 0, stream>>>(errors, targets);
    check(cublasSgemv(blas, CUBLAS_OP_T, rows, columns, &one, inputs, rows, errors, 1, &zero, grads,
                      1));
    descend<<<1, columns, 0, stream>>>(weights, grads, rate);
  };
  for (int i = 0; i < 100; ++i) {
    iteration(1 / (1 + 0.1F * static_cast<float>(i)));
  }

  float first = 0;
  check(cudaStreamSynchronize(stream));
  check(cudaMemcpy(&first, weights, sizeof first, cudaMemcpyDeviceToHost));
  std::printf("first weight: %.7f\n", first);
}

int main(int argc, char** argv) { return sample_main(argc, argv, "Fits 32 weights.", train); }

// The training loop that the programs in cases.cu share.
#pragma once

#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>

#include <functional>

constexpr int width = 64;
constexpr std::size_t row_bytes = width * sizeof(float);

/// CUDA errors are ignored on purpose: a faulty step should run on to its other faults.
struct Loop {
  using Body = std::function<void(int step)>;

  const char* range = "step";  ///< Null for steps that are not marked.
  bool faulty = false;
  bool capture = false;  ///< After two eager steps, capture one and replay it.
  int steps = 6;
  cudaStream_t stream = new_stream();
  float* state = new_rows(1);

  static cudaStream_t new_stream() {
    cudaStream_t created = nullptr;
    cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking);
    return created;
  }
  static cudaEvent_t new_event() {
    cudaEvent_t created = nullptr;
    cudaEventCreateWithFlags(&created, cudaEventDisableTiming);
    return created;
  }
  static float* new_rows(int count) {
    float* rows = nullptr;
    cudaMalloc(&rows, count * row_bytes);
    return rows;
  }
  static float* new_pinned_row() {
    float* row = nullptr;
    cudaMallocHost(&row, row_bytes);
    return row;
  }

  void run(const Body& body, const Body& before_each = {}) const {
    cudaGraphExec_t executable = nullptr;
    for (int step = 0; step < steps; ++step) {
      if (before_each) before_each(step);
      if (range) nvtxRangePushA(range);
      if (capture && step == 2) cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
      if (!executable) body(step);
      if (capture && step == 2) {
        cudaGraph_t graph = nullptr;
        if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) {
          cudaGraphInstantiate(&executable, graph);
          cudaGraphDestroy(graph);
        } else {
          step = steps;
        }
      }
      if (executable) cudaGraphLaunch(executable, stream);
      if (range) nvtxRangePop();
    }
    cudaStreamSynchronize(stream);
  }
};

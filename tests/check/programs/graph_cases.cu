// Programs that build, edit and launch graphs by hand: check-graph-cases faulty|clean
//
// As in cases.cu, a line ends in a comment with the errors that the faulty form must get there.
#include <array>
#include <cstdio>
#include <string>
#include <vector>

#include "loop.cuh"

__global__ void bump(float* row, float amount) { row[threadIdx.x] += amount; }
__global__ void add_row(float* sum, const float* row) { sum[threadIdx.x] += row[threadIdx.x]; }

constexpr auto any_way = cudaMemcpyDefault;

cudaGraph_t capture(const Loop& loop, const std::function<void()>& body) {
  cudaGraph_t graph = nullptr;
  cudaStreamBeginCapture(loop.stream, cudaStreamCaptureModeGlobal);
  body();
  cudaStreamEndCapture(loop.stream, &graph);
  return graph;
}

cudaGraphExec_t instantiate(cudaGraph_t graph, unsigned flags = 0) {
  cudaGraphExec_t executable = nullptr;
  cudaGraphInstantiateWithFlags(&executable, graph, flags);
  return executable;
}

void replay(const Loop& loop, cudaGraphExec_t executable) {
  for (int i = 0; i < 3; ++i) {
    cudaGraphLaunch(executable, loop.stream);
    cudaStreamSynchronize(loop.stream);
  }
}

struct AddRow {
  float* sum;
  float* row;
  std::array<void*, 2> arguments{static_cast<void*>(&sum), static_cast<void*>(&row)};
  cudaKernelNodeParams launch{
      reinterpret_cast<void*>(add_row), 1, width, 0, arguments.data(), nullptr};
};

cudaGraphNode_t first_node(cudaGraph_t graph) {
  cudaGraphNode_t node = nullptr;
  std::size_t count = 1;
  cudaGraphGetRootNodes(graph, &node, &count);
  return node;
}

void built_child(const Loop& loop) {
  const AddRow work{loop.state, Loop::new_rows(1)};
  cudaGraph_t child = nullptr;
  cudaGraph_t parent = nullptr;
  cudaGraphNode_t node = nullptr;
  cudaGraphCreate(&child, 0);
  cudaGraphCreate(&parent, 0);
  cudaGraphAddKernelNode(&node, child, nullptr, 0, &work.launch);  // expect: freed-memory
  cudaGraphAddChildGraphNode(&node, parent, nullptr, 0, child);
  cudaGraphDestroy(child);
  if (loop.faulty) cudaFree(work.row);
  replay(loop, instantiate(parent));
}

void patched(const Loop& loop) {
  float* first = Loop::new_rows(1);
  float* second = Loop::new_rows(1);
  cudaGraph_t graph = capture(loop, [&] {
    add_row<<<1, width, 0, loop.stream>>>(loop.state, first);
    add_row<<<1, width, 0, loop.stream>>>(loop.state, second);  // expect: freed-memory
  });
  cudaGraphExec_t executable = instantiate(graph);
  const AddRow work{loop.state, Loop::new_rows(1)};
  cudaGraphExecKernelNodeSetParams(executable, first_node(graph), &work.launch);
  cudaFree(first);
  if (loop.faulty) cudaFree(second);
  replay(loop, executable);
}

void edited(const Loop& loop) {
  float* row = Loop::new_rows(1);
  cudaGraph_t graph = capture(loop, [&] {
    add_row<<<1, width, 0, loop.stream>>>(loop.state, row);  // expect: freed-memory
  });
  const AddRow work{loop.state, Loop::new_rows(1)};
  if (!loop.faulty) cudaGraphKernelNodeSetParams(first_node(graph), &work.launch);
  cudaFree(row);
  replay(loop, instantiate(graph));
}

void disabled(const Loop& loop) {
  float* row = Loop::new_rows(1);
  cudaGraph_t graph = capture(loop, [&] {
    cudaMemsetAsync(row, 0, row_bytes, loop.stream);
    bump<<<1, width, 0, loop.stream>>>(loop.state, 1);
  });
  cudaGraphExec_t executable = instantiate(graph);
  cudaGraphNodeSetEnabled(executable, first_node(graph), 0);
  cudaFree(row);
  replay(loop, executable);
}

void failed_update(const Loop& loop) {
  const auto with_kernels = [&](int count) {
    return capture(loop, [&] {
      for (int i = 0; i < count; ++i) bump<<<1, width, 0, loop.stream>>>(loop.state, 1);
    });
  };
  cudaGraphExec_t executable = instantiate(with_kernels(1));
  cudaGraph_t larger = with_kernels(2);
  cudaGraphExecUpdateResultInfo outcome;
  cudaGraphExecUpdate(executable, larger, &outcome);  // expect: changing-work
  replay(loop, loop.faulty ? executable : instantiate(larger));
}

void live_allocation(const Loop& loop) {
  float* row = nullptr;
  cudaGraph_t graph = capture(loop, [&] {
    cudaMallocAsync(&row, row_bytes, loop.stream);
    bump<<<1, width, 0, loop.stream>>>(row, 1);
  });
  cudaGraphExec_t executable =
      instantiate(graph, loop.faulty ? 0 : cudaGraphInstantiateFlagAutoFreeOnLaunch);
  for (int i = 0; i < 3; ++i) cudaGraphLaunch(executable, loop.stream);  // expect: allocation
}

void dropped_vector(const Loop& loop) {
  std::vector<float> ones(width, 1);
  cudaGraph_t graph = capture(loop, [&] {
    cudaMemcpyAsync(loop.state, ones.data(), 8, any_way, loop.stream);  // expect: pageable-copy
  });
  if (loop.faulty) std::vector<float>{}.swap(ones);
  replay(loop, instantiate(graph));
}

__attribute__((noinline)) void upload(const Loop& loop, const float* lasting) {
  const std::array<float, width> local{};
  const float* source = loop.faulty ? local.data() : lasting;
  cudaMemcpyAsync(loop.state, source, 8, any_way, loop.stream);  // expect: pageable-copy
}

void ended_frame(const Loop& loop) {
  const std::array<float, width> lasting{};
  replay(loop, instantiate(capture(loop, [&] { upload(loop, lasting.data()); })));
}

void captured_event(const Loop& loop) {
  cudaEvent_t done = Loop::new_event();
  cudaGraph_t graph = capture(loop, [&] {
    bump<<<1, width, 0, loop.stream>>>(loop.state, 1);
    cudaEventRecordWithFlags(done, loop.stream, loop.faulty ? 0 : cudaEventRecordExternal);
  });
  replay(loop, instantiate(graph));
  cudaEventSynchronize(done);  // expect: outside-dependency
}

void fork_by_attribute(const Loop& loop) {
  cudaStream_t side = Loop::new_stream();
  cudaEvent_t event = Loop::new_event();
  cudaGraph_t graph = capture(loop, [&] {
    cudaLaunchAttribute started{};
    started.id = cudaLaunchAttributeLaunchCompletionEvent;
    started.val.launchCompletionEvent.event = event;
    const cudaLaunchConfig_t launch{1, width, 0, loop.stream, &started, 1};
    cudaLaunchKernelEx(&launch, bump, loop.state, 1.0F);
    cudaStreamWaitEvent(side, event);
    bump<<<1, width, 0, side>>>(loop.state, 2);
    cudaEventRecord(event, side);
    cudaStreamWaitEvent(loop.stream, event);
  });
  replay(loop, instantiate(graph));
}

void early_free(const Loop& loop) {
  cudaStream_t side = Loop::new_stream();
  cudaEvent_t event = Loop::new_event();
  cudaGraph_t graph = capture(loop, [&] {
    float* row = nullptr;
    cudaMallocAsync(&row, row_bytes, loop.stream);
    cudaEventRecord(event, loop.stream);
    cudaStreamWaitEvent(side, event);
    bump<<<1, width, 0, side>>>(row, 1);
    cudaFreeAsync(row, loop.faulty ? loop.stream : side);  // expect: pool-aliasing
    cudaEventRecord(event, side);
    cudaStreamWaitEvent(loop.stream, event);
  });
  cudaGraphDestroy(graph);
}

__attribute__((noinline)) void scheduled(const Loop& loop, float rate) {
  bump<<<1, width, 0, loop.stream>>>(loop.state, rate);  // expect: frozen-value
}

void unmarked_warm_up(const Loop& loop) {
  for (int step = 1; step < 4; ++step) scheduled(loop, loop.faulty ? 1.0F / step : 1);
  replay(loop, instantiate(capture(loop, [&] { scheduled(loop, loop.faulty ? 0.25F : 1); })));
}

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: check-graph-cases faulty|clean\n", stderr);
    return 2;
  }
  for (const auto each :
       {built_child, patched, edited, disabled, failed_update, live_allocation, dropped_vector,
        ended_frame, captured_event, fork_by_attribute, early_free, unmarked_warm_up}) {
    each({nullptr, std::string{argv[1]} == "faulty"});
    cudaGetLastError();
  }
  return 0;
}

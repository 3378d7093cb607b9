#include "step/capture/stopwatch.hpp"

#include "step/capture/timed_nodes.hpp"

namespace stepgraph::detail {
namespace {

constexpr const char* timing = "time a graph's nodes";

__global__ void note_time(std::int64_t* time) {
  std::int64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  *time = now;
}

cudaGraphNode_t add_note(cudaGraph_t graph, std::int64_t* time, const cuda::Nodes& after) {
  void* arguments[] = {static_cast<void*>(&time)};
  const cudaKernelNodeParams launch{
      reinterpret_cast<void*>(note_time), 1, 1, 0, arguments, nullptr};
  cudaGraphNode_t node = nullptr;
  cuda::check(cudaGraphAddKernelNode(&node, graph, after.data(), after.size(), &launch), timing);
  return node;
}

}  // namespace

Stopwatch::Stopwatch(const Recording& recording, Exchange& exchange)
    : model_{recording.graph().model},
      origins_{origins_of(recording)},
      nodes_{nodes_to_time(model_, origins_)} {
  cudaGraph_t graph = recording.segments.front().graph.get();
  cuda::Nodes timed;
  for (const TimedNode& node : nodes_) timed.push_back(recording.graph().handles[node.node].node);
  const std::size_t count = timed.size();
  times_ = exchange.allocate((count + 1) * sizeof(std::int64_t), "profile");
  auto* times = address_of<std::int64_t>(*times_);
  cuda::Nodes notes;
  for (std::size_t i = 0; i < count; ++i) notes.push_back(add_note(graph, times + i, {timed[i]}));
  // Without these edges, CUDA may put a note off until after the node's children.
  cudaGraphNode_t start = add_note(graph, times + count, {});
  for (std::size_t i = 0; i < count; ++i) {
    if (nodes_[i].parents.empty()) cuda::add_edge(graph, start, timed[i]);
    for (const std::size_t parent : nodes_[i].parents) {
      cuda::add_edge(graph, notes[parent], timed[i]);
    }
  }
}

Profile Stopwatch::read(cudaStream_t stream, bool is_reordered) {
  std::vector<std::int64_t> times(nodes_.size() + 1);
  cuda::check(cudaMemcpyAsync(times.data(), address_of<std::int64_t>(*times_),
                              times.size() * sizeof(std::int64_t), cudaMemcpyDefault, stream),
              timing);
  cuda::check(cudaStreamSynchronize(stream), timing);
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    nodes_[i].end = static_cast<double>(times[i] - times.back()) / 1e9;
  }
  const plan::Holds holds{model_, origins_};
  return summarize(nodes_, is_reordered ? &holds : nullptr);
}

}  // namespace stepgraph::detail

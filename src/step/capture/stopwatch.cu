#include "step/capture/stopwatch.hpp"

#include "rules/model/traced_step.hpp"
#include "step/wiring.hpp"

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

Stopwatch::Stopwatch(const Recording& recording, Exchange& exchange) {
  cudaGraph_t graph = recording.segments.front().graph.get();
  const Wiring wiring{graph};
  const std::size_t count = wiring.nodes.size();
  times_ = exchange.allocate((count + 1) * sizeof(std::int64_t), "profile");
  auto* times = address_of<std::int64_t>(*times_);
  const auto& sections = recording.annotations.graphs.at(graph).sections;
  record::GraphReader reader;
  cuda::Nodes notes;
  for (std::size_t i = 0; i < count; ++i) {
    cudaGraphNode_t node = wiring.nodes[i];
    const trace::Event work = reader.read_node(node, cuda::type_of(node));
    const char* other = recording.annotations.arms.contains(node) ? "a branch" : "(no kernel)";
    const auto next = sections.upper_bound(i);
    nodes_.push_back({work.is_operation() ? rules::describe(work) : other,
                      next != sections.begin() ? std::prev(next)->second : "", wiring.parents[i]});
    notes.push_back(add_note(graph, times + i, {node}));
  }
  // Without these edges, CUDA may put a note off until after the node's children.
  cudaGraphNode_t start = add_note(graph, times + count, {});
  for (std::size_t i = 0; i < count; ++i) {
    if (wiring.parents[i].empty()) cuda::add_edge(graph, start, wiring.nodes[i]);
    for (const std::size_t parent : wiring.parents[i]) {
      cuda::add_edge(graph, notes[parent], wiring.nodes[i]);
    }
  }
}

Profile Stopwatch::read(cudaStream_t stream) {
  std::vector<std::int64_t> times(nodes_.size() + 1);
  cuda::check(cudaMemcpyAsync(times.data(), address_of<std::int64_t>(*times_),
                              times.size() * sizeof(std::int64_t), cudaMemcpyDefault, stream),
              timing);
  cuda::check(cudaStreamSynchronize(stream), timing);
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    nodes_[i].end = static_cast<double>(times[i] - times.back()) / 1e9;
  }
  return summarize(nodes_);
}

}  // namespace stepgraph::detail

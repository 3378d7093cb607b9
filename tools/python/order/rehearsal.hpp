#pragma once

#include <cstdint>
#include <tuple>
#include <vector>

#include "cuda/handles.hpp"
#include "order/rehearsal_kernels.hpp"
#include "record/graph_reader.hpp"

namespace stepgraph::python {

// Note [Rehearsals]
// Launching a whole graph a second time would repeat its barriers, whose effects are unknown and
// so cannot be undone. A rehearsal repeats only runs, inside one real launch. Before each run it
// saves the run's memory, executes copies of its nodes in the order on trial, and swaps the result
// with what was saved. The run itself then does the real work, and the two results are compared.
// The graph is one chain meanwhile, so that a swap undoes the work of no other branch.

/// Its first address, its end, and its contents.
using Region = std::tuple<std::uint64_t, std::uint64_t, Contents>;

/// Adds a rehearsal's nodes to a graph that has its captured edges, and later takes them out.
class Rehearsal {
 public:
  struct Trial {
    plan::Run order;  ///< The nodes of a run, as they are to be tried. Empty if it is left alone.
    std::vector<Region> regions;
  };

  /// There is a trial for each of `runs`. Throws if it would take over half of the free memory.
  Rehearsal(const record::CapturedGraph& graph, const std::vector<plan::Run>& runs,
            const std::vector<Trial>& trials);

  /// For each region of each trial, from the launch on `stream`, for which it waits.
  std::vector<Difference> differences(cudaStream_t stream) const;

 private:
  struct Edge {
    cudaGraph_t graph;
    cudaGraphNode_t from;
    cudaGraphNode_t to;
  };
  /// What was added to the graph. It is a member so that it also goes if the constructor throws.
  struct Additions {
    Additions() = default;
    Additions(const Additions&) = delete;
    Additions& operator=(const Additions&) = delete;
    ~Additions();

    std::vector<Edge> edges;
    std::vector<cudaGraphNode_t> nodes;
  };

  /// Returns where each trial's pieces begin on the device, and where the last one's end.
  std::vector<const Piece*> lay_out(const std::vector<Trial>& trials);
  void order(cudaGraph_t graph, cudaGraphNode_t from, cudaGraphNode_t to);

  std::unique_ptr<std::byte, cuda::Deleter<cudaFree>> memory_;
  std::size_t region_count_ = 0;
  Additions added_;
};

}  // namespace stepgraph::python

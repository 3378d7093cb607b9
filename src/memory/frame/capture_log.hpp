#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cuda/graph.hpp"
#include "plan/holds.hpp"
#include "trace/event.hpp"

namespace stepgraph::detail {

/// What a body knew about the nodes that it captured, and its graphs do not show. Reading a capture
/// puts this into its `plan::Graph`.
struct CaptureNotes {
  /// What holds for all the nodes that are added between two points of a capture.
  struct Stretch {
    std::uint32_t waived = 0;  ///< Rules, as `rules::bit` numbers them.
    std::size_t section = 0;
    std::optional<std::size_t> stand_in;

    bool operator==(const Stretch&) const = default;
  };
  struct Node : Stretch {
    std::vector<plan::Touch> touches;
    bool starts_early = false;
    bool is_beside_branch = false;
    std::vector<cudaGraph_t> arms;
  };

  std::unordered_map<cudaGraphNode_t, Node> nodes;
  /// Only of a capture for a profile.
  std::unordered_map<cudaGraphNode_t, plan::Origin> origins;
  /// Operations that checks see in place of nodes whose arguments differ in every capture.
  std::vector<trace::Event> stand_ins;
  std::vector<std::string> sections{""};
  /// The captures that arms were copied from. Libraries tie their resources to them.
  std::vector<cuda::Graph> arm_captures;
  bool has_work_beside_branch = false;
  /// The destination of the first `Frame::upload`, for messages.
  std::optional<std::string> first_upload;
};

/// Follows a capture while it grows. It finds new nodes by walking back along the edges from where
/// a stream is, and visits each once. What must also find the nodes of streams that it does not
/// know asks CUDA for the count, which walks the whole graph; a branch does not.
class CaptureLog {
 public:
  CaptureNotes& notes() { return notes_; }

  /// A segment's or an arm's graph is being captured on `stream`. Arms nest.
  void begin_graph(cudaStream_t stream);
  /// Completes that graph's notes and edges, while its capture is open and all streams are joined.
  void end_graph();
  /// Leaves that graph, however its capture ended.
  void leave_graph() noexcept;

  /// These hold for the nodes that are added from now on.
  void set_waived(std::uint32_t rules);
  void set_section(const std::string& name);

  /// Has `meaning` stand for the node that was just added on `stream`.
  void stand_in_for_last(cudaStream_t stream, trace::Event meaning);
  /// Has `meaning` stand for the nodes that `work` adds, on `stream` or streams of its own. No
  /// barrier waits for them, so they must use no memory that is freed before they have ended.
  void stand_in_for(cudaStream_t stream, trace::Event meaning, const std::function<void()>& work);
  /// The nodes that this graph was given after `before` and ahead of `after` were meant for an arm.
  void note_branch(cudaGraphNode_t before, cudaGraphNode_t after);

  // See Note [Foreign forks]. These work on the segment's graph.
  /// What the main stream's next node will depend on.
  cuda::Nodes frontier() const;
  /// Makes every node that is added from now on, on any stream, come after `nodes`.
  void order_rest_after(cuda::Nodes nodes);
  /// Does that for the frontier, if every node so far comes before it.
  bool try_barrier();
  /// The graph's size when it was last counted.
  std::size_t counted_nodes() const { return graphs_.empty() ? 0 : graphs_.front().counted; }

 private:
  struct Visit {
    std::size_t fence = 0;  ///< How many fences came before the node.
    bool is_joined = false;
  };
  struct Graph {
    cudaStream_t stream;
    CaptureNotes::Stretch stretch;
    std::unordered_map<cudaGraphNode_t, Visit> seen{};
    std::size_t joined = 0;
    std::size_t counted = 0;
    std::size_t fences = 0;
    cuda::Nodes fence{};
    cuda::Nodes past_fence{};  ///< The main stream's frontier at the fence.
    std::vector<std::pair<cudaGraphNode_t, cudaGraphNode_t>> missing_edges{};
    std::vector<std::pair<cudaGraphNode_t, cudaGraphNode_t>> branches{};
  };

  void change(const CaptureNotes::Stretch& stretch);
  Visit& see(Graph& graph, cudaGraphNode_t node, const cuda::Nodes& parents);
  void join(Graph& graph, cuda::Nodes frontier);
  /// Returns the nodes that were new, or nothing if the capture is broken.
  cuda::Nodes see_all(Graph& graph);
  void find_work_beside_branches(const Graph& graph, cudaGraph_t handle);

  CaptureNotes notes_;
  std::vector<Graph> graphs_;
  CaptureNotes::Stretch between_segments_;
};

}  // namespace stepgraph::detail

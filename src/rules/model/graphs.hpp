// Graphs as they are launched: captured or built, then edited, nested, updated and patched.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "rules/model/traced_step.hpp"
#include "rules/report/finding.hpp"

namespace stepgraph::rules {

struct GraphMemory;

/// An operation of a graph. `node` is its handle, once that is known.
struct Node : Call {
  bool runs = true;
  std::uint64_t holder = 0;  ///< The node of the child graph that it came with, if any.
  /// What its warm-up has shown, which holds once the node is launched again as it is.
  std::vector<Finding> if_stale{};
};

/// An optimizer's step within a capture.
struct CapturedUpdate {
  trace::Event begin;
  bool has_work = false;
};

/// What a graph holds. Copies of a graph share it until one of them is changed.
struct Work {
  trace::Event begin;  ///< The capture's beginning, or the first node's.
  std::vector<Node> nodes;
  std::vector<std::uint64_t> bodies;  ///< The graphs of its conditional nodes.
  std::vector<CapturedUpdate> updates;
  std::vector<std::shared_ptr<GraphMemory>> memory;  ///< One for each capture in it.
  bool is_empty = true;
  bool allocates = false;
  /// A library under Python has built it for one of its own operations, as XLA does.
  bool is_internal = false;
  /// Its runtime checks tensors' addresses before each replay, and keeps its pool's books itself.
  bool is_self_checking = false;
};

struct Graph {
  std::shared_ptr<Work> work = std::make_shared<Work>();
  bool is_executable = false;
  bool patched = false;          ///< It has been changed in a way that is not known.
  std::uint64_t checked_at = 0;  ///< The event number when its memory was last checked.
  std::uint64_t launches = 0;    ///< Since its work was last replaced.
  std::uint64_t last_stream = trace::no_stream;
  std::uint64_t last_launch = 0;  ///< That launch's event number.
  std::optional<trace::Event> refused_change{};
};

class Graphs {
 public:
  /// Takes over a capture that succeeded. It joins whatever was added to `handle` node by node.
  Graph& add(std::uint64_t handle, TracedStep step);
  /// Follows an event that makes, changes or destroys a graph.
  void apply(const trace::Event& event, const CudaState& cuda_state);

  Graph* find(std::uint64_t handle);
  const std::unordered_map<std::uint64_t, Graph>& all() const { return graphs_; }

  bool is_oversized() const { return is_oversized_; }

 private:
  void add_node(const trace::Event& event, const CudaState& cuda_state);
  void change_node(const trace::Event& change, const CudaState& cuda_state);
  void remove_child(std::uint64_t node);
  void derive(const trace::Event& event);
  void append(Work& to, const Work& from);
  static std::optional<std::size_t> place_of(const Graph& graph, const trace::Event& selected);

  bool is_oversized_ = false;
  std::unordered_map<std::uint64_t, Graph> graphs_;
  std::unordered_map<std::uint64_t, std::uint64_t> graphs_of_children_;  // By their nodes.
  std::map<std::uint32_t, trace::Event> selected_;                       // By thread.
};

}  // namespace stepgraph::rules

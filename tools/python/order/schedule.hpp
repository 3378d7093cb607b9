// The edges of a graph that PyTorch captured, from what its operations read and write.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>

#include "cuda/edge_changes.hpp"
#include "memory/frame/declarations.hpp"
#include "order/rehearsal.hpp"

namespace stepgraph::python {

/// Finds the nodes that each operation adds to an open capture.
class Operations {
 public:
  Operations() = default;
  Operations(const Operations&) = delete;
  Operations& operator=(const Operations&) = delete;

  void begin(cudaStream_t stream) { declarations_.begin(stream, detail::Operation::call, {}); }
  /// Returns whether it is known and added a plain chain of nodes. Only those get a number, from 0.
  bool end(bool is_known);

  std::optional<std::size_t> owner_of(cudaGraphNode_t node) const;

 private:
  detail::CaptureNotes notes_;
  detail::Declarations declarations_{notes_, false};
  std::unordered_map<cudaGraphNode_t, std::size_t> owners_;
  std::size_t count_ = 0;
};

/// For one segment, whose graph must outlive it.
class Schedule {
 public:
  /// The first address, the end, and whether it is written.
  using Touches = std::vector<std::tuple<std::uint64_t, std::uint64_t, bool>>;

  Schedule(cudaGraph_t graph, const Operations& operations);

  /// For each operation that has only kernels, copies and memsets: the addresses in those that are
  /// not PyTorch's own kernels, whose structs hold garbage. They show workspaces.
  std::map<std::size_t, std::vector<std::uint64_t>> addresses() const;
  /// By operation. Those that are left out are barriers. Call it once, before what follows.
  void declare(const std::map<std::size_t, Touches>& touches);

  /// The operations of each run. It is empty for a run that has only one possible order.
  std::vector<std::vector<std::size_t>> movable_runs() const;
  /// For each barrier: its operation, if it has one, and the name of its work.
  std::vector<std::tuple<std::optional<std::size_t>, std::string>> barriers() const;
  /// Whether a node declares a write to that range, or declares nothing and has an address in it.
  bool may_write(std::uint64_t begin, std::uint64_t end) const;
  std::size_t longest_chain() const { return plan::extent_of(graph_.model).longest_chain; }

  /// Until `end_rehearsal`, the graph also tries each run in the contrary order, or in its own.
  void begin_rehearsal(const std::vector<std::vector<Region>>& regions, bool is_contrary);
  std::vector<Difference> differences(cudaStream_t stream) const;
  void end_rehearsal() { rehearsal_.reset(); }

  /// Gives the graph edges from data, or those that it was captured with.
  void arrange(bool by_data);

 private:
  record::CapturedGraph graph_;
  std::vector<std::optional<std::size_t>> owners_;
  std::vector<plan::Run> runs_;
  std::vector<plan::Run> contrary_;
  cuda::EdgeChanges reordering_;
  std::unique_ptr<Rehearsal> rehearsal_;
};

}  // namespace stepgraph::python

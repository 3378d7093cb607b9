// The one model of a captured iteration. Checks and audits look at it as it was captured, the
// scheduler gives it other edges, and statistics and profiles measure the result.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plan/runs.hpp"
#include "trace/event.hpp"

namespace stepgraph::plan {

/// Every member has an entry for each node. A node comes after its parents, and the nodes of an arm
/// or a child graph follow the node that holds them. A Break is a node with no edges.
struct Graph : Work {
  struct Note {
    std::size_t segment = 0;
    bool is_inner = false;  ///< It is a Break, or lies in an arm or a child graph.
    bool is_branch = false;
    bool is_beside_branch = false;  ///< It was meant for a branch's arm, and lies outside it.
    bool starts_early = false;
    /// The first of the nodes that carry out one operation together, such as a collective, if this
    /// is a later one. The first has the operation, and the others have none.
    std::optional<std::size_t> part_of;
    std::string section;
  };

  /// A node that does no work has a kind that is no operation.
  std::vector<trace::Event> nodes;
  std::vector<Note> notes;
  /// The edges that will run. They are `parents` until the graph is reordered.
  Parents scheduled;

  void reserve(std::size_t count);
  /// Returns the new node's number.
  std::size_t add(trace::Event work, std::vector<std::size_t> waits_for, Note note,
                  std::vector<Touch> uses = {});
};

/// An order in which every node comes after its parents. Where the edges leave a choice, the lowest
/// number comes first. Nodes on a cycle are left out.
std::vector<std::size_t> in_order_of_edges(const Parents& edges);

/// A graph's operations and `edges`, with each operation of several nodes as one node.
struct Outline {
  Outline(const Graph& graph, const Parents& edges);

  std::vector<const trace::Event*> nodes;
  Parents parents;  ///< Each is sorted.
};

/// Over all segments, and without what lies inside nodes.
struct Extent {
  std::size_t nodes = 0;
  std::size_t longest_chain = 0;
};
Extent extent_of(const Graph& graph);

}  // namespace stepgraph::plan

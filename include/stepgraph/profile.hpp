// Where the time of one replay goes.
#pragma once

#include <string>
#include <vector>

namespace stepgraph {

/// What `Step::profile()` measured. The critical path is the sequence of nodes that the iteration's
/// end waited for. A node's time runs from the end of the last node that it waits for to its own
/// end, so it includes the launch. Timing every node slows a step of very short kernels.
struct Profile {
  /// The time of one node, or the sum over the nodes of one kernel or section.
  struct Entry {
    /// The kernel's name, or the section's.
    std::string name;
    /// How many of the graph's nodes it sums.
    int nodes = 0;
    double seconds = 0;           ///< Of all its nodes, which may have run at the same time.
    double critical_seconds = 0;  ///< Of those on the critical path.
  };

  /// A piece of work, and where the program queued it.
  struct Place {
    /// The kernel's name, or a description of a node that is no kernel.
    std::string kernel;
    /// `file:line` of its launch or call. Work on `Frame::stream()` and the library's operations
    /// have one only if validation could read the program's debug info.
    std::string source;
  };

  /// Why nodes on the critical path could not start sooner.
  struct Hold {
    /// What the order comes from. docs/reordering.md says what lifts each.
    enum class Cause {
      barrier,    ///< `work` keeps its place among all other work.
      data,       ///< It uses what `before` wrote.
      overwrite,  ///< It writes a tensor that `before` reads.
      reuse,      ///< Its temporary lies where one of `before` did. See `Reordering::extra_bytes`.
      same_call,  ///< One call's nodes keep their order.
      fork,       ///< A fork or a join lies between the two.
      width       ///< The graph has as many branches as it may.
    };

    /// It says how to read the three places and `detail`.
    Cause cause = Cause::barrier;
    /// What had to wait.
    Place work;
    Place before;  ///< What it waited for. Empty at the body's start.
    Place after;   ///< For a barrier, what waited for it.
    /// The tensor that both use, or what makes a barrier one.
    std::string detail;
    /// How many nodes of the critical path it sums. Holds between the same lines are merged.
    int nodes = 0;
    double seconds = 0;  ///< Of those nodes.
  };

  /// The whole replay, to the end of its last node.
  double seconds = 0;
  /// By `Frame::section`, in the body's order. Work before the first one has an empty name.
  std::vector<Entry> sections;
  /// By kernel, with the most time on the critical path first.
  std::vector<Entry> kernels;
  /// The nodes that the step's end waited for, one entry each, first to last.
  std::vector<Entry> critical_path;
  /// Whether the graph was reordered. If not, only the order of the body holds it.
  bool is_reordered = false;
  /// What holds the critical path of a reordered graph, with the most time first.
  std::vector<Hold> holds;

  /// The sections, the kernels and the holds, as tables.
  std::string text() const;
};

}  // namespace stepgraph

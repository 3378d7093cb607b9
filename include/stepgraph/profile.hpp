// Where the time of one replay goes.
#pragma once

#include <string>
#include <vector>

namespace stepgraph {

/// A node's time runs from the end of the last node that it waits for to its own end, so it
/// includes the launch. Timing every node slows a step of very short kernels.
struct Profile {
  struct Entry {
    std::string name;
    int nodes = 0;
    double seconds = 0;           ///< Of all its nodes, which may have run at the same time.
    double critical_seconds = 0;  ///< Of those on the critical path.
  };

  double seconds = 0;
  /// By `Frame::section`, in the body's order. Work before the first one has an empty name.
  std::vector<Entry> sections;
  /// By kernel, with the most time on the critical path first.
  std::vector<Entry> kernels;
  /// The nodes that the step's end waited for, one entry each, first to last.
  std::vector<Entry> critical_path;

  /// The sections and the kernels, as two tables.
  std::string text() const;
};

}  // namespace stepgraph

// Why one node of a reordered graph waits for another.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "plan/runs.hpp"

namespace stepgraph::plan {

/// The launch or call that made a node. Only a capture for a profile knows it.
struct Origin {
  enum class Declared { nothing, raw_argument, in_doubt, memory };
  /// Whose bytes a touch is on.
  struct Owner {
    std::size_t number = 0;  ///< The same for all views of a tensor, and 0 for a bare range.
    bool is_temporary = false;
    std::string name;
  };

  std::size_t operation = 0;  ///< 0 for work that was put straight on a stream.
  std::string source;         ///< `file:line`, if it is known.
  bool is_launch = false;
  Declared declared = Declared::nothing;
  std::vector<Owner> owners;  ///< For each touch that it declared.
};

struct Reason {
  /// From the wait that is most needed to the one that is least.
  enum class Kind { same_call, data, overwrite, reuse, fork, width };

  Kind kind = Kind::width;
  std::string memory;  ///< The name of what both use, if anything.
};

class Holds {
 public:
  /// Both must outlive it. `origins` has an entry for each node.
  Holds(const Work& work, const std::vector<Origin>& origins);

  bool is_barrier(std::size_t node) const;
  /// For a barrier: what made it one, as the end of a sentence.
  const char* barrier_reason(std::size_t node) const;
  /// For an edge between two nodes that are no barriers.
  Reason reason_for(std::size_t earlier, std::size_t later) const;

 private:
  const Work& work_;
  const std::vector<Origin>& origins_;
  std::vector<std::size_t> runs_;  // For each node, the number of its run.
};

}  // namespace stepgraph::plan

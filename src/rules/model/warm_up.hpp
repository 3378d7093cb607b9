// The eager runs that came before a capture. They need no marks, since a captured operation's own
// line and kernel pick them out.
#pragma once

#include <cstdint>
#include <deque>

#include "rules/model/graphs.hpp"

namespace stepgraph::rules {

/// Equal for one line's operation in warm-up and in a capture, whoever called its function.
std::uint64_t warm_up_key(const Call& operation);

class WarmUp {
 public:
  void add(const Call& eager_operation);
  /// Compares a capture with the two runs of its work before it, and fills each `Node::if_stale`.
  void judge(Work& work, std::uint64_t born) const;

 private:
  std::deque<Call> recent_;
  std::size_t bytes_ = 0;
};

}  // namespace stepgraph::rules

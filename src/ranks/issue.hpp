// Checks a collective or a transfer, and puts it on a queue, inside a step or outside.
#pragma once

#include "ranks/group.hpp"

namespace stepgraph::ranks {

struct Request {
  Collective::Kind kind;
  const AnyTensor& to;
  const AnyTensor& from;
  Reduce how = Reduce::sum;
  int root = 0;
  bool overlaps = false;
};

void issue(const std::shared_ptr<detail::Group>& group, Queue& queue, const Request& request);
/// A null tensor is a leg that is left out.
void transfer(const std::shared_ptr<detail::Group>& group, Queue& queue, const AnyTensor* sent,
              int to, const AnyTensor* received, int from);

}  // namespace stepgraph::ranks

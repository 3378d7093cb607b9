// Reads and writes in, dependencies out.
#pragma once

#include "plan/runs.hpp"

namespace stepgraph::plan {

enum class Order {
  as_written,
  /// Only the edges that the data needs, and a few that keep the graph from growing too wide.
  by_data,
  /// One node at a time, always the latest that the data allows. If a declaration is wrong, this
  /// changes the result every time, where a race would seldom.
  contrary
};

Parents schedule(const Work& work, Order order);

/// Whether `edges` keep the order of every two nodes that conflict, or of which one is undeclared.
/// It shares none of `schedule`'s choices, so it can check a graph's final edges.
bool keeps_orders(const Work& work, const Parents& edges);

}  // namespace stepgraph::plan

// What can be told from a captured graph alone.
#pragma once

#include <vector>

#include "record/graph_reader.hpp"
#include "rules/model/compare.hpp"
#include "step/capture/recording.hpp"
#include "stepgraph/step.hpp"

namespace stepgraph::detail {

/// Adds to `recording` the lasting tensors that the graph reaches through addresses that were
/// taken before the body ran.
void retain_reached(const plan::Graph& graph, Pool& pool, Recording& recording);

/// An empty graph, work beside a branch, copies of pageable memory, uploads in replay mode, and
/// pointers into freed or another device's memory.
std::vector<rules::Finding> inspect(const plan::Graph& graph, const Recording& recording,
                                    Device& device, Mode mode);

/// The finding for a node that copies pageable memory.
std::vector<rules::Finding> inspect_copy(const trace::Event& node);

/// The device allocations outside the pool that the graph may point into.
std::vector<rules::AddressRange> foreign_memory(const plan::Graph& graph, const Pool& pool);

/// Those and the pool's, for both graphs: what `compare_graphs` needs.
std::vector<rules::AddressRange> reachable_memory(const plan::Graph& before,
                                                  const plan::Graph& after, const Pool& pool);

}  // namespace stepgraph::detail

// What can be told from a captured graph alone.
#pragma once

#include <unordered_set>
#include <vector>

#include "record/graph_reader.hpp"
#include "rules/model/compare.hpp"
#include "step/capture/recording.hpp"
#include "stepgraph/step.hpp"

namespace stepgraph::detail {

/// Adds to `recording` the lasting tensors that the graph reaches through addresses that were
/// taken before the body ran.
void retain_reached(const plan::Graph& graph, Pool& pool, Recording& recording);

/// A graph's pointers that have been seen in CUDA's memory outside the pool.
using KnownPointers = std::unordered_set<std::uint64_t>;

/// An empty graph, work beside a branch, copies of pageable memory, uploads in replay mode, and
/// pointers into freed or another device's memory. `known` is carried from one call to the next.
std::vector<rules::Finding> inspect(const plan::Graph& graph, const Recording& recording,
                                    Device& device, Mode mode, KnownPointers& known);

/// The finding for a node that copies pageable memory.
std::vector<rules::Finding> inspect_copy(const trace::Event& node);

/// The device allocations outside the pool that the graph may point into.
std::vector<rules::AddressRange> foreign_memory(const plan::Graph& graph, const Pool& pool);

/// Those and the pool's, for both graphs: what `compare_graphs` needs.
std::vector<rules::AddressRange> reachable_memory(const plan::Graph& before,
                                                  const plan::Graph& after, const Pool& pool);

}  // namespace stepgraph::detail

// How two captures of one body differ. Nothing here calls CUDA.
#pragma once

#include <span>
#include <vector>

#include "plan/graph.hpp"
#include "rules/model/compare.hpp"

namespace stepgraph::detail {

/// Whether they agree in every byte, which is quick to tell and is what most audits find.
bool are_identical(const plan::Graph& before, const plan::Graph& after);

/// Operations, arguments, grids and edges. `memory` is as for `rules::compare_operations`.
std::vector<rules::Finding> compare_graphs(const plan::Graph& before, const plan::Graph& after,
                                           std::span<const rules::AddressRange> memory);

/// Gives each node the stack of the call that made it, and its kernel the members that debug info
/// showed. `calls` are those of a watched capture of the same body.
void add_sources(plan::Graph& graph, std::span<const trace::Event> calls);

}  // namespace stepgraph::detail

#pragma once

#include "cuda/edge_changes.hpp"
#include "plan/schedule.hpp"
#include "record/graph_reader.hpp"

namespace stepgraph::detail {

/// Schedules a graph from what its nodes declared, and writes the new edges. It leaves arms alone,
/// and a segment that allocates memory itself, because CUDA then lets no edge be removed.
/// Returns what it changed.
cuda::EdgeChanges reorder(record::CapturedGraph& graph, plan::Order order, bool early_starts);

}  // namespace stepgraph::detail

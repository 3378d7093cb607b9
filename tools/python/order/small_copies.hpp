#pragma once

#include "record/graph_reader.hpp"

namespace stepgraph::python {

/// Replaces the declared memsets and small copies within the device by kernels. Between two kernels
/// such a node costs several microseconds more. The graph must have the edges of its capture.
void turn_small_copies_into_kernels(record::CapturedGraph& graph);

}  // namespace stepgraph::python

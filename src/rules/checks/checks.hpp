// The rules. Each is defined in the file of its name, and explained in docs/rules.md.
#pragma once

#include "rules/model/argument_heuristics.hpp"
#include "rules/model/graphs.hpp"
#include "rules/model/step_history.hpp"
#include "rules/model/traced_step.hpp"
#include "rules/report/finding.hpp"

namespace stepgraph::rules {

// Rules about one step, eager or captured, after follow_streams().
void check_host_sync(const TracedStep& step, Findings& findings);
void check_allocation(const TracedStep& step, Findings& findings);
void check_legacy_stream(const TracedStep& step, const CudaState& cuda_state, Findings& findings);
void check_unjoined_stream(const TracedStep& step, Findings& findings);
void check_outside_dependency(const TracedStep& step, Findings& findings);
/// For a Step's body, which was written to run eagerly too.
void check_lost_events(const TracedStep& capture, Findings& findings);
void check_other_thread(const TracedStep& step, Findings& findings);
void check_pageable_copy(const TracedStep& step, Findings& findings);
void check_host_buffer(const TracedStep& step, Findings& findings);
void check_escaped_work(const TracedStep& step, Findings& findings);
void check_wrong_device(const TracedStep& step, const CudaState& cuda_state, Findings& findings);

// Rules about steps in a row.
void check_frozen_value(const Slot& slot, Scrutiny scrutiny, Findings& findings);
/// Records in the slots which of their pointers moved between the two steps, and what that means.
void weigh_moved_addresses(const Comparison& comparison);
void check_changing_address(const Slot& slot, Scrutiny scrutiny, Findings& findings);
void check_changing_work(const Comparison& comparison, Findings& findings);

// Rules about a captured graph that is about to be launched.
void check_empty_graph(const Graph& graph, Findings& findings);
void check_freed_memory(const Graph& graph, const CudaState& cuda_state, Findings& findings);
void check_freed_host_buffer(const Graph& graph, const CudaState& cuda_state, Findings& findings);
/// `write` came while a replay of the graph was not known to have finished.
void check_rewritten_host_buffer(const Graph& graph, const trace::Event& write, Findings& findings);

}  // namespace stepgraph::rules

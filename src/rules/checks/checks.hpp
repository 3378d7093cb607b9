// The rules. docs/rules.md explains each. Those that follow memory across replays are in replay/.
#pragma once

#include <string>
#include <unordered_map>

#include "rules/model/access.hpp"
#include "rules/model/argument_heuristics.hpp"
#include "rules/model/graphs.hpp"
#include "rules/model/step_history.hpp"
#include "rules/model/traced_step.hpp"
#include "rules/report/finding.hpp"
#include "rules/thresholds.hpp"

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
void check_pool_aliasing(const TracedStep& step, const CudaState& cuda_state, Findings& findings);
/// For what PyTorch itself refuses to capture.
void check_unprepared(const TracedStep& step, Findings& findings);
/// For the calls that CUDA refused, or will, and that no rule before it has explained.
void check_refused_calls(const TracedStep& step, Findings& findings);

// Rules about steps in a row.
void check_frozen_value(const Slot& slot, Scrutiny scrutiny, Findings& findings);
/// Records in the slots which of their pointers moved between the two steps, and what that means.
void weigh_moved_addresses(const Comparison& comparison);
void check_changing_address(const Slot& slot, Scrutiny scrutiny, Findings& findings);
void check_changing_work(const Comparison& comparison, Findings& findings);
/// Reports a change of shape, which explains most other changes, and returns whether there is one.
bool check_reshaped(const Comparison& comparison, Findings& findings);
/// For a captured copy whose source was filled anew for each run so far.
void check_unfilled_host_buffer(const Slot& slot, Findings& findings);

// Rules about a graph that is about to be launched.

/// Whether the allocation that `pointer` was in is still there, or is mapped or made there again.
bool still_exists(const Pointer& pointer, const CudaState& cuda_state);
void check_dead_pageable(const Graph& graph, const CudaState& cuda_state, Findings& findings);
/// Its last replay is not known to have finished.
void check_unawaited_pageable(const Graph& graph, Findings& findings);
void check_unloaded_module(const Graph& graph, const CudaState& cuda_state, Findings& findings);
void check_refused_change(const Graph& graph, Findings& findings);
/// `settings` has the present trace::Kind::optimizer_settings of each optimizer. Returns whether
/// any has changed.
bool check_frozen_settings(const Graph& graph,
                           const std::unordered_map<std::uint64_t, std::string>& settings,
                           Findings& findings);
void check_empty_graph(const Graph& graph, Findings& findings);
void check_freed_memory(const Graph& graph, const CudaState& cuda_state, Findings& findings);
void check_freed_host_buffer(const Graph& graph, const CudaState& cuda_state, Findings& findings);
/// `write` came while a replay of the graph was not known to have finished.
void check_rewritten_host_buffer(const Graph& graph, const trace::Event& write,
                                 const CudaState& cuda_state, Findings& findings);

// Rules about a call outside any capture.
void check_refused_launch(const trace::Event& refusal, const Graph* graph, Findings& findings);
void check_captured_event(const trace::Event& call, const CudaState& cuda_state,
                          Findings& findings);
void report_hanging_communicator(const trace::Event& destruction, Findings& findings);

}  // namespace stepgraph::rules

stepgraph_add_layer(rules
  SOURCES
    process_checker.cpp trace_checker.cpp
    checks/allocation.cpp checks/changing_address.cpp checks/changing_work.cpp
    checks/escaped_work.cpp checks/freed_memory.cpp checks/frozen_setting.cpp
    checks/frozen_value.cpp checks/host_buffer.cpp checks/host_sync.cpp checks/legacy_stream.cpp
    checks/other_thread.cpp checks/outside_dependency.cpp checks/pageable_copy.cpp
    checks/pool_aliasing.cpp checks/refused_call.cpp checks/teardown_order.cpp
    checks/unjoined_stream.cpp checks/wrong_device.cpp
    discovery/loop.cpp discovery/optimizer_steps.cpp discovery/step_finder.cpp
    model/access.cpp model/argument_heuristics.cpp model/compare.cpp model/cuda_state.cpp
    model/graphs.cpp model/guarded_reads.cpp model/position.cpp model/step_history.cpp
    model/timeline.cpp model/traced_step.cpp model/warm_up.cpp
    replay/graph_inputs.cpp replay/graph_pools.cpp replay/replays.cpp
    report/finding.cpp report/json.cpp report/suppressions.cpp report/text.cpp
  LIBRARIES stepgraph_trace)
target_link_libraries(stepgraph_rules PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

stepgraph_add_layer(rules
  SOURCES
    # The rules.
    allocation.cpp changing_address.cpp changing_work.cpp escaped_work.cpp freed_memory.cpp
    frozen_value.cpp host_buffer.cpp host_sync.cpp legacy_stream.cpp other_thread.cpp
    outside_dependency.cpp pageable_copy.cpp unjoined_stream.cpp wrong_device.cpp
    # What they work on.
    analyzer.cpp compare.cpp evidence.cpp graphs.cpp judge.cpp loop.cpp series.cpp step.cpp
    step_finder.cpp world.cpp
    # What becomes of their findings.
    finding.cpp report_json.cpp report_text.cpp suppressions.cpp
  LIBRARIES stepgraph_trace)
target_link_libraries(stepgraph_rules PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

stepgraph_add_layer(step
  SOURCES
    body_call.cpp contest.cpp failure.cpp frame.cpp holds.cpp interruption.cpp key.cpp launcher.cpp
    mode.cpp phase.cpp profile.cpp rank_agreement.cpp step.cpp step_impl.cpp variant.cpp
    variant_executables.cpp
    capture/branch.cu capture/reorder.cpp capture/shortcuts.cpp capture/stopwatch.cu
    capture/timed_nodes.cpp capture/uploads.cpp
    validate/audit.cpp validate/call_watch.cpp validate/framework.cpp validate/inspection.cpp
    validate/saved_state.cpp validate/scopes.cpp validate/stack_addresses.cpp
    validate/validator.cpp validate/verifier.cpp
  LIBRARIES stepgraph_graph_reader stepgraph_record stepgraph_rules stepgraph_tensor
            ${CMAKE_DL_LIBS})

# The one target that programs link.
add_library(stepgraph INTERFACE)
add_library(stepgraph::stepgraph ALIAS stepgraph)
target_link_libraries(stepgraph INTERFACE stepgraph_step)
target_compile_features(stepgraph INTERFACE cxx_std_17)

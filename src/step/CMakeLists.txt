stepgraph_add_layer(step
  SOURCES
    validate/audit.cpp capture/branch.cu launcher.cpp failure.cpp frame.cpp validate/inspection.cpp interruption.cpp key.cpp
    mode.cpp rank_agreement.cpp pass.cpp profile.cpp step_impl.cpp validate/saved_state.cpp validate/scopes.cpp
    validate/stack_addresses.cpp step.cpp capture/stopwatch.cu validate/validator.cpp variant.cpp validate/verifier.cpp wiring.cpp
    validate/call_watch.cpp
  LIBRARIES stepgraph_graph_reader stepgraph_record stepgraph_rules stepgraph_tensor ${CMAKE_DL_LIBS})

# The one target that programs link.
add_library(stepgraph INTERFACE)
add_library(stepgraph::stepgraph ALIAS stepgraph)
target_link_libraries(stepgraph INTERFACE stepgraph_step)
target_compile_features(stepgraph INTERFACE cxx_std_17)

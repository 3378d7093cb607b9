stepgraph_add_layer(step
  SOURCES
    audit.cpp branch.cu executor.cpp failure.cpp frame.cpp inspection.cpp interruption.cpp key.cpp
    mode.cpp participant.cpp pass.cpp profile.cpp runner.cpp saved_state.cpp scopes.cpp
    stack_addresses.cpp step.cpp stopwatch.cu validator.cpp variant.cpp verifier.cpp wiring.cpp
    witness.cpp
  LIBRARIES stepgraph_graph_reader stepgraph_record stepgraph_rules stepgraph_tensor ${CMAKE_DL_LIBS})

# The one target that programs link.
add_library(stepgraph INTERFACE)
add_library(stepgraph::stepgraph ALIAS stepgraph)
target_link_libraries(stepgraph INTERFACE stepgraph_step)
target_compile_features(stepgraph INTERFACE cxx_std_17)

stepgraph_add_layer(step
  SOURCES executor.cpp failure.cpp frame.cpp mode.cpp runner.cpp step.cpp
  LIBRARIES stepgraph_record stepgraph_tensor ${CMAKE_DL_LIBS})

# The one target that programs link.
add_library(stepgraph INTERFACE)
add_library(stepgraph::stepgraph ALIAS stepgraph)
target_link_libraries(stepgraph INTERFACE stepgraph_step)
target_compile_features(stepgraph INTERFACE cxx_std_17)

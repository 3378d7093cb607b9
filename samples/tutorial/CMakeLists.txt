stepgraph_add_program(tutorial-slow SOURCES slow.cu LIBRARIES CUDA::cudart)
stepgraph_add_program(tutorial-refused SOURCES refused.cu LIBRARIES stepgraph::stepgraph)
stepgraph_add_program(tutorial-graph SOURCES graph.cu LIBRARIES stepgraph::stepgraph)
# Reports need debug info to name lines.
foreach(stage slow refused graph)
  target_compile_options(tutorial-${stage} PRIVATE -g)
endforeach()
add_custom_target(tutorial DEPENDS tutorial-slow tutorial-refused tutorial-graph stepgraph-check)

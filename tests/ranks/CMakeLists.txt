stepgraph_add_test(rendezvous-tests
  SOURCES channel_test.cpp jobs_test.cpp launcher_test.cpp
  LIBRARIES stepgraph_rendezvous)
if(STEPGRAPH_HOST_ONLY)
  return()
endif()

stepgraph_add_test(ranks-gpu-tests GPU SOME_ALONE
  SOURCES alone_test.cpp cycles_test.cpp failure_test.cpp groups_test.cpp together_test.cpp
  LIBRARIES stepgraph::ranks stepgraph_test_kernels)
add_dependencies(ranks-gpu-tests sample-ranks)
if(STEPGRAPH_NCCL_INCLUDE_DIR AND TARGET stepgraph::nccl)
  target_compile_definitions(ranks-gpu-tests PRIVATE STEPGRAPH_HAS_NCCL)
  target_include_directories(ranks-gpu-tests SYSTEM PRIVATE ${STEPGRAPH_NCCL_INCLUDE_DIR})
  target_link_libraries(ranks-gpu-tests PRIVATE stepgraph::nccl)
endif()

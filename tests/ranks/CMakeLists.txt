stepgraph_add_test(rendezvous-tests
  SOURCES channel_test.cpp launcher_test.cpp
  LIBRARIES stepgraph_rendezvous)
if(STEPGRAPH_HOST_ONLY)
  return()
endif()

stepgraph_add_test(ranks-gpu-tests GPU
  SOURCES alone_test.cpp failure_test.cpp together_test.cpp
  LIBRARIES stepgraph::ranks stepgraph_test_kernels)
add_dependencies(ranks-gpu-tests sample-ranks)

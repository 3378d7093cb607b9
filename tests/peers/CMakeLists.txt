stepgraph_add_test(peers-gpu-tests GPU
  SOURCES processes_test.cpp shareable_test.cpp
  LIBRARIES stepgraph::ranks stepgraph_test_kernels)
add_dependencies(peers-gpu-tests sample-peers)

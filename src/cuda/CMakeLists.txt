stepgraph_add_layer(cuda
  SOURCES check.cpp device_guard.cpp driver.cpp graph.cpp handles.cpp waiter.cpp
  LIBRARIES CUDA::cudart Threads::Threads)

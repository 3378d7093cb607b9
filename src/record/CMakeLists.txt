# Only CUPTI's headers are needed: the library itself is found when a program runs.
find_path(STEPGRAPH_CUPTI_INCLUDE_DIR cupti.h REQUIRED
          HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_LIBRARY_ROOT}/extras/CUPTI/include
                ${STEPGRAPH_CUDA_ROOT}/extras/CUPTI/include)

stepgraph_add_layer(record
  SOURCES calls.cpp cupti.cpp driver.cpp host_buffers.cpp node_calls.cpp recorder.cpp
          recorder_work.cpp watch.cpp
  LIBRARIES stepgraph_trace)
target_include_directories(stepgraph_record
  SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${STEPGRAPH_CUPTI_INCLUDE_DIR})
target_compile_definitions(stepgraph_record PRIVATE STEPGRAPH_CUDA_ROOT="${STEPGRAPH_CUDA_ROOT}")

# Apart from the rest, because the checker's injected library must link nothing of CUDA's.
stepgraph_add_layer(graph_reader SOURCES graph_reader.cpp LIBRARIES stepgraph_cuda stepgraph_plan)

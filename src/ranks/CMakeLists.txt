stepgraph_add_layer(rendezvous
  SOURCES ancestors.cpp channel.cpp environment.cpp hub.cpp invitation.cpp job_name.cpp launcher.cpp
          rounds.cpp socket.cpp split.cpp
  LIBRARIES Threads::Threads)
if(STEPGRAPH_HOST_ONLY)
  return()
endif()

stepgraph_add_layer(ranks
  SOURCES communicator.cpp connection.cpp group.cpp issue.cpp nccl.cpp
  LIBRARIES stepgraph stepgraph_rendezvous)
add_library(stepgraph::ranks ALIAS stepgraph_ranks)

find_path(STEPGRAPH_NCCL_INCLUDE_DIR nccl.h HINTS ENV NCCL_HOME ${CUDAToolkit_INCLUDE_DIRS}
          PATH_SUFFIXES include)
include(${PROJECT_SOURCE_DIR}/cmake/stepgraph-nccl.cmake)
if(STEPGRAPH_NCCL_INCLUDE_DIR AND TARGET stepgraph::nccl)
  target_compile_definitions(stepgraph_ranks PRIVATE STEPGRAPH_HAS_NCCL)
  target_include_directories(stepgraph_ranks SYSTEM PRIVATE ${STEPGRAPH_NCCL_INCLUDE_DIR})
  target_link_libraries(stepgraph_ranks PRIVATE stepgraph::nccl)
else()
  message(STATUS "NCCL was not found (set NCCL_HOME): only one rank, or a fake world, will run")
endif()

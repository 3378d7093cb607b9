# This also works as a project of its own, with stepgraph and LibTorch on CMAKE_PREFIX_PATH.
cmake_minimum_required(VERSION 3.22)
project(sample-libtorch LANGUAGES CXX)

if(NOT TARGET stepgraph::stepgraph)
  find_package(stepgraph REQUIRED)
  find_package(Torch REQUIRED)
endif()
add_executable(sample-libtorch libtorch.cpp)
target_compile_definitions(sample-libtorch PRIVATE STEPGRAPH_VERSION="${stepgraph_VERSION}")
target_link_libraries(sample-libtorch PRIVATE stepgraph::stepgraph ${TORCH_LIBRARIES})
set_target_properties(sample-libtorch PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)

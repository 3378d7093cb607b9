add_library(stepgraph-torch MODULE allocator.cpp)
stepgraph_configure_target(stepgraph-torch)
set_target_properties(stepgraph-torch PROPERTIES
  OUTPUT_NAME stepgraph-torch-cu${CUDAToolkit_VERSION_MAJOR} CXX_VISIBILITY_PRESET hidden)
target_include_directories(stepgraph-torch PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(stepgraph-torch PRIVATE stepgraph_memory)
set(exports LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(stepgraph-torch PRIVATE ${exports} LINKER:--no-undefined)

# stepgraph.Step's binding. Without nanobind the package lacks it, and says so when it is used.
find_package(Python3 3.10 QUIET COMPONENTS Interpreter)
if(Python3_EXECUTABLE AND NOT Python_EXECUTABLE)
  set(Python_EXECUTABLE ${Python3_EXECUTABLE})
endif()
find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(nanobind_FOUND)
  # What needs no Python headers is apart, so that it is compiled once for all versions of Python.
  add_library(stepgraph_python_device STATIC
    copies.cu order/rehearsal.cpp order/rehearsal_kernels.cu order/schedule.cpp
    order/small_copies.cpp)
  stepgraph_configure_target(stepgraph_python_device)
  target_include_directories(stepgraph_python_device PUBLIC . ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(stepgraph_python_device PUBLIC stepgraph_step)

  # The domain keeps nanobind's state from other extensions, which may use another C++ runtime.
  nanobind_add_module(stepgraph-core NB_SUPPRESS_WARNINGS NB_DOMAIN stepgraph
    census.cpp core.cpp entries.cpp order/bindings.cpp)
  stepgraph_configure_target(stepgraph-core)
  set_target_properties(stepgraph-core PROPERTIES
    OUTPUT_NAME stepgraph-core-cu${CUDAToolkit_VERSION_MAJOR})
  target_link_libraries(stepgraph-core PRIVATE stepgraph_python_device)
  target_link_options(stepgraph-core PRIVATE ${exports})
  install(TARGETS stepgraph-core DESTINATION stepgraph/lib COMPONENT python EXCLUDE_FROM_ALL)
else()
  message(STATUS "nanobind or Python's headers were not found, so stepgraph.Step is not built")
endif()

# What the wheel holds.
set(only_on_request COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY stepgraph DESTINATION . ${only_on_request} PATTERN __pycache__ EXCLUDE)
install(TARGETS stepgraph-check DESTINATION stepgraph/bin ${only_on_request})
install(TARGETS stepgraph-inject stepgraph-torch DESTINATION stepgraph/lib ${only_on_request})
if(STEPGRAPH_PORTABLE)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/stepgraph DESTINATION stepgraph/lib
          ${only_on_request} FILES_MATCHING PATTERN *.so)
endif()

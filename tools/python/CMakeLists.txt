add_library(stepgraph-torch MODULE allocator.cpp)
stepgraph_configure_target(stepgraph-torch)
set_target_properties(stepgraph-torch PROPERTIES
  OUTPUT_NAME stepgraph-torch-cu${CUDAToolkit_VERSION_MAJOR} CXX_VISIBILITY_PRESET hidden)
target_include_directories(stepgraph-torch PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(stepgraph-torch PRIVATE stepgraph_memory)
target_link_options(stepgraph-torch PRIVATE LINKER:--exclude-libs,ALL,--no-undefined)

# What the wheel holds.
set(only_on_request COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY stepgraph DESTINATION . ${only_on_request} PATTERN __pycache__ EXCLUDE)
install(TARGETS stepgraph-check DESTINATION stepgraph/bin ${only_on_request})
install(TARGETS stepgraph-inject stepgraph-torch DESTINATION stepgraph/lib ${only_on_request})

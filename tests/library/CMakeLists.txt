stepgraph_add_test(plan-tests
  SOURCES
    file_test.cpp frame_book_test.cpp handover_test.cpp history_test.cpp placement_test.cpp
    race_test.cpp ranges_test.cpp schedule_test.cpp settings_test.cpp
  LIBRARIES stepgraph_ledger)
if(STEPGRAPH_HOST_ONLY)
  return()
endif()

stepgraph_add_test(library-tests
  SOURCES
    agreement_test.cpp comparison_test.cpp failure_text_test.cpp holds_test.cpp mode_test.cpp
    phase_test.cpp profile_test.cpp view_test.cpp
  LIBRARIES stepgraph::stepgraph)

add_library(stepgraph_test_kernels STATIC kernels.cu)
stepgraph_configure_target(stepgraph_test_kernels)
target_include_directories(stepgraph_test_kernels PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(stepgraph_test_kernels PUBLIC stepgraph::stepgraph)

stepgraph_add_test(library-gpu-tests GPU SOME_ALONE
  SOURCES
    audit_test.cpp branch_test.cpp break_test.cpp contest_test.cpp deadline_test.cpp
    declaration_test.cu device_test.cpp failure_test.cpp fork_test.cpp ops_test.cpp pause_test.cpp
    pool_test.cpp ports_test.cpp random_test.cpp reorder_test.cpp samples_test.cpp shortcut_test.cpp
    snapshot_test.cpp speed_test.cpp steady_test.cpp step_test.cpp threads_test.cpp thrust_test.cu
    upload_test.cpp variant_test.cpp verify_test.cpp
    differential/differential_test.cpp differential/generator.cpp differential/machine.cpp
    differential/model.cpp
  LIBRARIES stepgraph_test_kernels)
add_dependencies(library-gpu-tests
  sample-branch sample-break sample-buckets sample-deadline sample-loop sample-offload
  sample-port-after sample-port-before sample-port-recipes sample-readme sample-reorder
  stepgraph-bench)

# The hazard tests look for their own lines in reports. A tail call would drop such a frame.
stepgraph_add_test(hazard-gpu-tests GPU SOME_ALONE
  SOURCES hazard_test.cpp watcher_test.cpp LIBRARIES stepgraph_test_kernels)
set_source_files_properties(hazard_test.cpp watcher_test.cpp PROPERTIES
  COMPILE_OPTIONS "-g1;-O0" SKIP_PRECOMPILE_HEADERS ON)

stepgraph_add_test(two-gpu-tests GPU SOURCES two_gpu_test.cpp LIBRARIES stepgraph_test_kernels)

# Each public header compiles alone, as C++17, with nothing but the CUDA toolkit.
file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/include
     ${PROJECT_SOURCE_DIR}/include/stepgraph/*)
foreach(header IN LISTS headers)
  string(REGEX REPLACE "\\.hpp$" ".cpp" source ${header})
  string(REGEX REPLACE "\\.cuh$" ".cu" source ${source})
  file(CONFIGURE OUTPUT ${source} CONTENT "#include <${header}>\n")
  list(APPEND header_sources ${CMAKE_CURRENT_BINARY_DIR}/${source})
endforeach()
add_library(stepgraph_header_check OBJECT ${header_sources})
set_target_properties(stepgraph_header_check PROPERTIES
  CXX_STANDARD 17 CUDA_STANDARD 17 UNITY_BUILD OFF)
target_link_libraries(stepgraph_header_check PRIVATE stepgraph::stepgraph)

set(traces ${CMAKE_CURRENT_BINARY_DIR}/traces)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS traces.tar.xz)
file(ARCHIVE_EXTRACT INPUT ${CMAKE_CURRENT_SOURCE_DIR}/traces.tar.xz DESTINATION ${traces})

stepgraph_add_test(check-host-test
  SOURCES built_test.cpp recorded_test.cpp replay_test.cpp steps_test.cpp trace_test.cpp
  LIBRARIES stepgraph_check_ring stepgraph_rules)
target_compile_definitions(check-host-test PRIVATE STEPGRAPH_TRACES="${traces}")
# It reads its own debug info.
set_source_files_properties(trace_test.cpp PROPERTIES
  COMPILE_OPTIONS "-g;-O1" SKIP_PRECOMPILE_HEADERS ON)

add_test(NAME "stepgraph-check's command line and reports"
         COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/cli_test.py
                 $<TARGET_FILE:stepgraph-check> ${traces})
set_tests_properties("stepgraph-check's command line and reports" PROPERTIES LABELS host)

add_test(NAME "the checker reads guards and optimizers from Python"
         COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/observer_test.py)
set_tests_properties("the checker reads guards and optimizers from Python" PROPERTIES LABELS host)

# An interpreter cannot load a library that was built with AddressSanitizer.
if(NOT CMAKE_CXX_FLAGS MATCHES "sanitize=address")
  add_library(check-python-probe MODULE python_probe.cpp)
  stepgraph_configure_target(check-python-probe)
  target_include_directories(check-python-probe PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(check-python-probe PRIVATE stepgraph_trace)
  set_target_properties(check-python-probe PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME "Python frames are read without the interpreter's lock"
           COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/python_frames_test.py
                   $<TARGET_FILE:check-python-probe>)
  set_tests_properties("Python frames are read without the interpreter's lock"
                       PROPERTIES LABELS host SKIP_RETURN_CODE 77)
endif()

if(STEPGRAPH_HOST_ONLY)
  return()
endif()

stepgraph_add_program(check-cases SOURCES programs/cases.cu LIBRARIES CUDA::cudart Threads::Threads)
stepgraph_add_program(check-graph-cases SOURCES programs/graph_cases.cu LIBRARIES CUDA::cudart)
stepgraph_add_program(check-watch-test
  SOURCES watch_test.cu ${PROJECT_SOURCE_DIR}/tests/support/gpu_main.cpp
  LIBRARIES stepgraph_test_runner stepgraph_record stepgraph_rules CUDA::cudart)
target_include_directories(check-watch-test SYSTEM PRIVATE ${STEPGRAPH_CUPTI_INCLUDE_DIR})
foreach(program check-cases check-graph-cases check-watch-test)
  set_target_properties(${program} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
  # A tail call would drop the frame that a test looks for. The map keeps recorded traces neutral.
  set(flags -fno-optimize-sibling-calls,-fdebug-prefix-map=${PROJECT_SOURCE_DIR}=/stepgraph)
  target_compile_options(${program} PRIVATE -g $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=${flags}>)
endforeach()

add_test(NAME "stepgraph-check judges real programs"
         COMMAND Python3::Interpreter tests/check/gpu_suite.py ${PROJECT_BINARY_DIR}
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties("stepgraph-check judges real programs"
                     PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 TIMEOUT 1200)

find_package(Catch2 REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)
list(APPEND CMAKE_MODULE_PATH ${Catch2_DIR})
include(Catch)

# Optimising Catch2's macros any further takes longer than the tests run.
add_compile_options($<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-O1>)

add_library(stepgraph_test_runner STATIC support/runner.cpp)
stepgraph_configure_target(stepgraph_test_runner)
target_include_directories(stepgraph_test_runner PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(stepgraph_test_runner PUBLIC Catch2::Catch2)
# It is Catch2's own code, which takes a minute to optimise under the sanitizers.
target_compile_options(stepgraph_test_runner PRIVATE $<$<CONFIG:Debug>:-O0>)

# stepgraph_add_test(<name> [GPU] [SOME_ALONE] SOURCES ... [LIBRARIES ...]) makes test-bin/<name>.
# Without a GPU, each case of a GPU test is reported as skipped. With SOME_ALONE, nothing runs
# beside a case tagged [alone], which measures time or the driver's free memory.
function(stepgraph_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "GPU;SOME_ALONE" "" "SOURCES;LIBRARIES")
  set(kind host)
  if(arg_GPU)
    set(kind gpu)
    list(APPEND arg_LIBRARIES CUDA::cudart)
  endif()
  stepgraph_add_program(${name} IS_TEST
    SOURCES ${arg_SOURCES} ${PROJECT_SOURCE_DIR}/tests/support/${kind}_main.cpp
    LIBRARIES stepgraph_test_runner ${arg_LIBRARIES})
  stepgraph_precompile(${name} test ${PROJECT_SOURCE_DIR}/tests/support/catch.hpp)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
  set(shared WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
             PROPERTIES LABELS ${kind} SKIP_RETURN_CODE 77 TIMEOUT 600)
  if(arg_SOME_ALONE)
    catch_discover_tests(${name} TEST_SPEC "~[alone]~[.]" ${shared})
    catch_discover_tests(${name} TEST_SPEC "[alone]" ${shared} RUN_SERIAL TRUE)
  else()
    catch_discover_tests(${name} ${shared})
  endif()
endfunction()

# A script that is built on support/harness.py.
function(add_python_test name label script)
  add_test(NAME ${name} COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS ${label} SKIP_RETURN_CODE 77 TIMEOUT 1800
    ENVIRONMENT_MODIFICATION PYTHONPATH=path_list_prepend:${PROJECT_SOURCE_DIR}/tests/support)
endfunction()

add_subdirectory(check)
add_subdirectory(library)
add_subdirectory(parsers)
add_subdirectory(train)
add_subdirectory(ranks)
if(NOT STEPGRAPH_HOST_ONLY)
  add_subdirectory(manual)
  add_subdirectory(package)
  add_subdirectory(peers)
endif()

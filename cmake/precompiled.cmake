# Parsing the standard library is most of the time that a small file takes to compile. Precompiled
# headers hide a missing #include, so they are optional, and `.ci/run --all` builds without them.

set(STEPGRAPH_COMMON_HEADERS
  <algorithm> <chrono> <filesystem> <fstream> <functional> <map> <memory> <mutex> <optional>
  <random> <set> <span> <string> <thread> <unordered_map> <unordered_set> <vector> <fmt/format.h>)

# Targets of one <kind> have the same flags, and share the common headers and any further ones.
function(stepgraph_precompile target kind)
  if(NOT STEPGRAPH_PRECOMPILE)
    return()
  endif()
  set(donor stepgraph_precompiled_${kind})
  if(NOT TARGET ${donor})
    set(source ${PROJECT_BINARY_DIR}/${donor}.cpp)
    file(CONFIGURE OUTPUT ${source} CONTENT "int main() {}\n")
    get_target_property(type ${target} TYPE)
    if(type STREQUAL "EXECUTABLE")
      add_executable(${donor} ${source})
    else()
      add_library(${donor} STATIC ${source})
    endif()
    stepgraph_configure_target(${donor})
    set_target_properties(${donor} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    target_compile_options(${donor} PRIVATE -g1)  # It then serves targets with and without that.
    target_precompile_headers(${donor} PRIVATE ${STEPGRAPH_COMMON_HEADERS} ${ARGN})
  endif()
  set_property(TARGET ${target} PROPERTY PRECOMPILE_HEADERS_REUSE_FROM ${donor})
  add_dependencies(${target} ${donor})
endfunction()

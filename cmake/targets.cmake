# The settings that every target of the project shares.

function(stepgraph_configure_target target)
  set_target_properties(${target} PROPERTIES
    CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF
    CUDA_STANDARD 20 CUDA_STANDARD_REQUIRED ON CUDA_EXTENSIONS OFF
    POSITION_INDEPENDENT_CODE ON
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
    ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
    BUILD_RPATH_USE_ORIGIN ON)
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wshadow>
    $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra --expt-relaxed-constexpr>)
  if(STEPGRAPH_WERROR)
    target_compile_options(${target} PRIVATE
      $<$<COMPILE_LANGUAGE:CXX>:-Werror>
      $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
  endif()
  # fmt 9 does not detect nvcc's constexpr support by itself.
  target_compile_definitions(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:FMT_USE_CONSTEXPR=1>)
  target_include_directories(${target} SYSTEM PRIVATE ${STEPGRAPH_UTF8_INCLUDE_DIR})
  if(STEPGRAPH_PORTABLE)
    target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:fmt::fmt-header-only>)
    target_link_options(${target} PRIVATE -static-libstdc++)
  else()
    target_link_libraries(${target} PRIVATE $<BUILD_INTERFACE:fmt::fmt>)
  endif()
endfunction()

# stepgraph_add_layer(<name> SOURCES ... [LIBRARIES ...]) makes stepgraph_<name> from src/<name>/.
function(stepgraph_add_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_library(stepgraph_${name} STATIC ${arg_SOURCES})
  stepgraph_configure_target(stepgraph_${name})
  stepgraph_precompile(stepgraph_${name} library)
  target_include_directories(stepgraph_${name}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(stepgraph_${name} PUBLIC ${arg_LIBRARIES})
endfunction()

# stepgraph_add_program(<name> [IS_TEST] SOURCES ... [LIBRARIES ...]) makes bin/<name>.
function(stepgraph_add_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "IS_TEST" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  stepgraph_configure_target(${name})
  if(NOT arg_IS_TEST)
    stepgraph_precompile(${name} program)
  endif()
  target_compile_definitions(${name} PRIVATE STEPGRAPH_VERSION="${PROJECT_VERSION}")
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES})
endfunction()

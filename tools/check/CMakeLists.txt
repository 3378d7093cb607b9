# --explain prints sections of the manual.
set(manual_path ${PROJECT_SOURCE_DIR}/docs/rules.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${manual_path})
file(READ ${manual_path} manual)
file(CONFIGURE OUTPUT rules_manual.inc CONTENT "R\"manual(@manual@)manual\"\n" @ONLY)

add_library(stepgraph_check_ring STATIC ring.cpp)
stepgraph_configure_target(stepgraph_check_ring)

stepgraph_add_program(stepgraph-check
  SOURCES explain.cpp main.cpp session.cpp
  LIBRARIES stepgraph_check_ring stepgraph_rules stepgraph_text CLI11::CLI11)
target_include_directories(stepgraph-check
  PRIVATE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_BINARY_DIR})
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(stepgraph-check PRIVATE STEPGRAPH_INSTALLED_LIBRARIES="${bin_to_lib}")

if(STEPGRAPH_HOST_ONLY)
  return()
endif()

# It is loaded into other people's programs, so it exports only its entry points, and brings its own
# C++ runtime in case theirs is older.
add_library(stepgraph-inject MODULE
  inject/imports.cpp inject/injection.cpp inject/nvtx.cpp inject/pageable.cpp inject/python.cpp
  inject/thread_stack.cpp inject/torch.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS inject/observer.py)
file(READ inject/observer.py observer)
file(CONFIGURE OUTPUT observer.inc CONTENT "R\"python(@observer@)python\"\n" @ONLY)
stepgraph_configure_target(stepgraph-inject)
target_include_directories(stepgraph-inject
  PRIVATE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(stepgraph-inject
  SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${STEPGRAPH_CUPTI_INCLUDE_DIR})
target_link_libraries(stepgraph-inject PRIVATE stepgraph_check_ring stepgraph_record)
target_link_options(stepgraph-inject PRIVATE
  -static-libstdc++ LINKER:--as-needed,--no-undefined,-z,nodelete
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/inject/exports.map)
add_dependencies(stepgraph-check stepgraph-inject)

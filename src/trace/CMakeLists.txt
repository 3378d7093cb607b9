find_path(STEPGRAPH_LIBDW_INCLUDE_DIR elfutils/libdw.h REQUIRED)

stepgraph_add_layer(trace
  SOURCES codec.cpp debug_info.cpp elf_symbols.cpp file.cpp kernel.cpp libdw.cpp modules.cpp
          python_frames.cpp stack.cpp stack_sampler.cpp symbolizer.cpp
  LIBRARIES ${CMAKE_DL_LIBS} Threads::Threads)
target_include_directories(stepgraph_trace SYSTEM PRIVATE ${STEPGRAPH_LIBDW_INCLUDE_DIR})

# libdw is loaded at run time. A copy under a name of its own serves a machine that lacks it.
set(private_libraries ${PROJECT_BINARY_DIR}/lib/stepgraph)
file(MAKE_DIRECTORY ${private_libraries})
foreach(name dw elf)
  find_library(STEPGRAPH_LIB${name}_FILE lib${name}.so.1)
  if(STEPGRAPH_LIB${name}_FILE)
    configure_file(${STEPGRAPH_LIB${name}_FILE} ${private_libraries}/libstepgraph-${name}.so COPYONLY)
  endif()
endforeach()

# stepgraph takes only fmt's headers, and compiles the rest of it once, in fmt.cpp. So nothing that
# is installed needs fmt, and a parent project's own `fmt` target is left alone.

if(TARGET fmt::fmt)
  set(STEPGRAPH_FMT_HEADERS $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
else()
  find_path(STEPGRAPH_FMT_INCLUDE_DIR fmt/format.h REQUIRED)
  set(STEPGRAPH_FMT_HEADERS ${STEPGRAPH_FMT_INCLUDE_DIR})
endif()

add_library(stepgraph_fmt STATIC ${CMAKE_CURRENT_LIST_DIR}/fmt.cpp)
stepgraph_configure_target(stepgraph_fmt)
target_compile_options(stepgraph_fmt PRIVATE -O0)

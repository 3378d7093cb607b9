add_library(stepgraph_text STATIC text.cpp)
stepgraph_configure_target(stepgraph_text)
target_include_directories(stepgraph_text PUBLIC .)

add_library(stepgraph_parsers STATIC parsers.cpp rank_parsers.cpp restart_parsers.cpp)
stepgraph_configure_target(stepgraph_parsers)
stepgraph_precompile(stepgraph_parsers library)
target_include_directories(stepgraph_parsers PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(stepgraph_parsers
  PUBLIC stepgraph_ledger stepgraph_rules stepgraph_text stepgraph_train_host)

stepgraph_add_test(parser-tests SOURCES fuzz_test.cpp text_test.cpp LIBRARIES stepgraph_parsers)

if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  stepgraph_add_program(stepgraph-fuzz SOURCES fuzzer.cpp LIBRARIES stepgraph_parsers)
  target_link_options(stepgraph-fuzz PRIVATE -fsanitize=fuzzer)
endif()

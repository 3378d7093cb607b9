stepgraph_add_program(stepgraph-bench
  SOURCES contenders.cu main.cpp ratios.cu
  LIBRARIES stepgraph::stepgraph CLI11::CLI11 nlohmann_json::nlohmann_json)
target_include_directories(stepgraph-bench PRIVATE ${PROJECT_SOURCE_DIR}/src)

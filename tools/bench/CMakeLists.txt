stepgraph_add_program(stepgraph-bench
  SOURCES contenders.cu main.cpp
  LIBRARIES stepgraph::stepgraph CLI11::CLI11 nlohmann_json::nlohmann_json)

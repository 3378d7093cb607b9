stepgraph_add_layer(memory
  SOURCES
    address_range.cpp frame/body_run.cpp declarations.cpp device.cpp frontier.cpp pool.cpp pool_reports.cpp
    region.cpp storage.cpp
  LIBRARIES stepgraph_cuda stepgraph_ledger)

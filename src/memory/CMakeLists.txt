stepgraph_add_layer(memory
  SOURCES
    address_range.cpp deferred_releases.cpp device.cpp peer_storage.cpp physical_memory.cpp
    pool.cpp pool_peers.cpp pool_reports.cpp region.cpp storage.cpp
    frame/body_run.cpp frame/capture_log.cpp frame/declarations.cpp frame/forks.cpp
    frame/origins.cpp frame/temporaries.cpp
  LIBRARIES stepgraph_cuda stepgraph_ledger)

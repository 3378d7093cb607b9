stepgraph_add_layer(tensor
  SOURCES
    context.cpp elementwise.cu peers.cpp queue.cpp reduce.cu scan.cu shape.cpp sort.cu tensor.cpp
    ports/begin_kernels.cu ports/end_kernels.cu ports/exchange.cpp ports/inbound.cpp
    ports/outbound.cpp ports/port_storage.cpp ports/ports.cpp ports/staging.cpp
  LIBRARIES stepgraph_memory)

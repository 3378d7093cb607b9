stepgraph_add_layer(tensor
  SOURCES
    context.cpp elementwise.cu queue.cpp reduce.cu scan.cu shape.cpp sort.cu tensor.cpp
    ports/exchange.cpp ports/exchange_kernels.cu ports/inbound.cpp ports/outbound.cpp
    ports/port_storage.cpp ports/ports.cpp ports/staging.cpp
  LIBRARIES stepgraph_memory)

stepgraph_add_layer(tensor
  SOURCES
    context.cpp ports/exchange.cpp ports/inbound.cpp ports/outbound.cpp ports/port_storage.cpp ports/ports.cpp
    queue.cpp shape.cpp tensor.cpp
    elementwise.cu ports/exchange_kernels.cu reduce.cu scan.cu sort.cu
  LIBRARIES stepgraph_memory)

stepgraph_add_layer(tensor
  SOURCES
    context.cpp exchange.cpp inbound.cpp outbound.cpp port_storage.cpp ports.cpp
    queue.cpp shape.cpp tensor.cpp
    elementwise.cu exchange_kernels.cu reduce.cu scan.cu sort.cu
  LIBRARIES stepgraph_memory)

stepgraph_add_layer(ledger
  SOURCES
    bytes.cpp file.cpp frame_book.cpp free_list.cpp handover.cpp history.cpp local_socket.cpp
    pickle.cpp range_set.cpp settings.cpp snapshot.cpp
  LIBRARIES stepgraph_plan stepgraph_rules Threads::Threads)

stepgraph_add_layer(ledger
  SOURCES bytes.cpp file.cpp frame_book.cpp free_list.cpp range_set.cpp settings.cpp
  LIBRARIES stepgraph_plan)

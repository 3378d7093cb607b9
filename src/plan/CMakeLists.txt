stepgraph_add_layer(plan
  SOURCES conflicts.cpp picture.cpp placement.cpp runs.cpp schedule.cpp skyline.cpp)

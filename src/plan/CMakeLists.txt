stepgraph_add_layer(plan
  SOURCES
    conflicts.cpp graph.cpp holds.cpp picture.cpp placement.cpp race.cpp runs.cpp schedule.cpp
    skyline.cpp
  LIBRARIES stepgraph_rules)

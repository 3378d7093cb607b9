stepgraph_add_layer(plan SOURCES picture.cpp placement.cpp skyline.cpp)

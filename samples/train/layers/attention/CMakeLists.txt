target_sources(stepgraph_train_model PRIVATE
  attend.cpp backward.cu forward.cu one_tile_backward.cu
  hopper/backward.cu hopper/forward.cu hopper/launch.cu)

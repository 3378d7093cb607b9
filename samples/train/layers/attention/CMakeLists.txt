target_sources(stepgraph_train_model PRIVATE
  attend.cpp backward.cu forward.cu
  hopper/backward.cu hopper/forward.cu hopper/launch.cu
  one_tile/backward.cu one_tile/forward.cu)

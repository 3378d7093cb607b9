target_sources(stepgraph_train_model PRIVATE backward.cu forward.cu)

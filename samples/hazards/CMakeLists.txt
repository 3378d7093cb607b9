stepgraph_add_program(sample-hazards SOURCES hazards.cu LIBRARIES CUDA::cudart)
# The checker needs debug info to name lines.
target_compile_options(sample-hazards PRIVATE -g)

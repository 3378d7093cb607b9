# Makes stepgraph::nccl if NCCL's library is found. It is installed with the package.

# CUDAToolkit_LIBRARY_DIR is where libcudart was found, which may be a link outside the toolkit.
find_library(STEPGRAPH_NCCL_LIBRARY NAMES nccl libnccl.so.2
             HINTS ENV NCCL_HOME ${CUDAToolkit_LIBRARY_DIR} ${CUDAToolkit_BIN_DIR}/..
             PATH_SUFFIXES lib lib64)
if(STEPGRAPH_NCCL_LIBRARY AND NOT TARGET stepgraph::nccl)
  add_library(stepgraph::nccl UNKNOWN IMPORTED GLOBAL)
  set_target_properties(stepgraph::nccl PROPERTIES IMPORTED_LOCATION ${STEPGRAPH_NCCL_LIBRARY})
endif()

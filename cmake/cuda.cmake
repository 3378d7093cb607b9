# Turns on the CUDA language and chooses the GPU architectures.

if(DEFINED CMAKE_CUDA_ARCHITECTURES OR DEFINED ENV{CUDAARCHS})
  set(architectures_chosen TRUE)
endif()
if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_program(CMAKE_CUDA_COMPILER nvcc PATHS /usr/local/cuda/bin REQUIRED)
endif()
enable_language(CUDA)
find_package(CUDAToolkit 12.8 REQUIRED)

# The nvcc on the PATH may be a link or a script far from its toolkit. Tests and the linter read this.
cmake_path(GET CUDAToolkit_BIN_DIR PARENT_PATH cuda_root)
set(STEPGRAPH_CUDA_ROOT "${cuda_root}" CACHE INTERNAL "The CUDA toolkit's folder")

# CMake before 3.26 does not know that nvcc takes C++20.
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

if(NOT architectures_chosen)
  # `native` needs CMake 3.24 and fails without a GPU, so ask the driver directly.
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE capabilities RESULT_VARIABLE query_failed ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" architectures "${capabilities}")
  if(NOT query_failed AND architectures)
    string(REPLACE "." "" architectures "${architectures}")
    list(REMOVE_DUPLICATES architectures)
  else()
    # Ampere to Blackwell, and PTX for later cards. Every toolkit from 12.8 on knows them all.
    set(architectures 80-real 90-real 100-real 120)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES "${architectures}" CACHE STRING "GPU architectures" FORCE)
endif()
message(STATUS "GPU architectures: ${CMAKE_CUDA_ARCHITECTURES}")

set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)

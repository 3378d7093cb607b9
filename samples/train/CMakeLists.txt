find_package(PkgConfig REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)

add_library(stepgraph_train_host STATIC
  agreement.cpp batches.cpp config.cpp corpus.cpp file_clashes.cpp mapped_file.cpp monitor.cpp
  options.cpp parameters.cpp pieces.cpp
  data/encoding.cpp data/file_list.cpp data/npy.cpp data/record.cpp data/shard.cpp
  data/signatures.cpp data/split.cpp data/summary.cpp
  restart/boundary.cpp restart/checkpoint.cpp restart/descriptor.cpp restart/exporter.cpp
  restart/keeper.cpp restart/kept_files.cpp restart/locked_file.cpp restart/metadata.cpp
  restart/metrics.cpp restart/pretrained.cpp restart/safetensors.cpp restart/stored_model.cpp
  tokenizer/byte_pairs.cpp tokenizer/tokenizer.cpp tokenizer/words.cpp)
stepgraph_configure_target(stepgraph_train_host)
stepgraph_precompile(stepgraph_train_host library)
target_include_directories(stepgraph_train_host PUBLIC .)
target_compile_definitions(stepgraph_train_host PRIVATE STEPGRAPH_VERSION="${PROJECT_VERSION}")
target_link_libraries(stepgraph_train_host
  PUBLIC stepgraph_rendezvous ZLIB::ZLIB
  PRIVATE stepgraph_text CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::PCRE2)
if(STEPGRAPH_HOST_ONLY)
  return()
endif()

add_library(stepgraph_train_model STATIC
  gpt.cpp
  layers/adamw.cu layers/bias.cu layers/classifier.cu layers/embedding.cu layers/gelu.cu
  layers/junction.cpp layers/linear.cpp layers/norm.cu layers/sampler.cu layers/wide_norm.cu
  layers/hopper/boxes.cpp layers/hopper/classifier.cu layers/hopper/gelu.cu
  layers/hopper/linear.cu layers/hopper/tiling.cu layers/hopper/weight_grads.cu
  layers/narrow/backward.cu layers/narrow/forward.cu layers/narrow/weight_grads.cu)
stepgraph_configure_target(stepgraph_train_model)
# Hopper's own matrix instructions are only in code for sm_90a, which no later card can run.
set(architectures ${CMAKE_CUDA_ARCHITECTURES})
list(TRANSFORM architectures REPLACE "^90-real$" "90a-real")
list(TRANSFORM architectures REPLACE "^90$" "90a-real;90-virtual")
set_target_properties(stepgraph_train_model PROPERTIES CUDA_ARCHITECTURES "${architectures}")
add_subdirectory(layers/attention)
# Once it is included, GCC takes its local types for a header's, and warns.
set_source_files_properties(layers/linear.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(stepgraph_train_model
  PUBLIC stepgraph::stepgraph stepgraph_train_host PRIVATE CUDA::cublasLt)

stepgraph_add_program(stepgraph-train
  SOURCES generate.cpp inference.cpp main.cpp plain_graph.cu spread.cpp team.cpp
  LIBRARIES stepgraph::ranks stepgraph_train_model)

# The default corpus is the project's own text.
file(GLOB_RECURSE corpus_parts
  ${PROJECT_SOURCE_DIR}/docs/*.md ${PROJECT_SOURCE_DIR}/include/*.hpp
  ${PROJECT_SOURCE_DIR}/src/*pp ${PROJECT_SOURCE_DIR}/samples/*pp)
set(corpus ${PROJECT_BINARY_DIR}/lib/stepgraph/corpus.txt)
file(WRITE ${corpus} "")
foreach(part IN LISTS corpus_parts)
  file(READ ${part} text)
  file(APPEND ${corpus} "${text}")
endforeach()

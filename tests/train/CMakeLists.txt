add_library(stepgraph_reference STATIC reference.cpp tape.cpp)
stepgraph_configure_target(stepgraph_reference)
target_include_directories(stepgraph_reference PUBLIC ..)
target_link_libraries(stepgraph_reference PUBLIC stepgraph_train_host)

stepgraph_add_test(train-tests
  SOURCES checkpoint_test.cpp corpus_test.cpp interruption_test.cpp metrics_test.cpp
          epochs_test.cpp layout_test.cpp recipe_test.cpp reference_test.cpp safetensors_test.cpp
          agreement_test.cpp file_clashes_test.cpp shards_test.cpp
          exporter_test.cpp kept_files_test.cpp stored_model_test.cpp tokenizer_test.cpp
  LIBRARIES stepgraph_reference nlohmann_json::nlohmann_json)

# A program that a Python test runs.
function(add_test_tool name source library)
  stepgraph_add_program(${name} SOURCES ${source} LIBRARIES ${library})
  target_include_directories(${name} PRIVATE ..)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
endfunction()

add_test_tool(train-files file_tool.cpp stepgraph_train_host)
add_python_test("Python's safetensors opens a checkpoint" host
                files_test.py checkpoint $<TARGET_FILE:train-files>)
add_python_test("GPT-2's published weights load tensor by tensor" host
                files_test.py published $<TARGET_FILE:train-files>)
add_python_test("data: NumPy's integer arrays are read" host
                data_test.py arrays $<TARGET_FILE:train-files>)
add_python_test("data: other files that Python saves are refused by name" host
                data_test.py refusals $<TARGET_FILE:train-files>)
add_python_test("prompts are encoded as GPT-2 encodes them" host
                files_test.py prompts $<TARGET_FILE:train-files>)
if(STEPGRAPH_HOST_ONLY)
  return()
endif()

stepgraph_add_test(train-program-tests SOURCES start_test.cpp
  LIBRARIES stepgraph::stepgraph stepgraph_train_host)
stepgraph_add_test(train-gpu-tests GPU
  SOURCES attention_test.cu gradient_test.cu products_test.cu program_test.cpp
  LIBRARIES stepgraph_reference stepgraph_train_model nlohmann_json::nlohmann_json)
add_dependencies(train-program-tests stepgraph-train)
add_dependencies(train-gpu-tests stepgraph-check stepgraph-train)

add_test_tool(train-logits logits_tool.cpp stepgraph_train_model)
set(trainer $<TARGET_FILE:stepgraph-train>)
add_python_test("PyTorch's memory viewer reads the trainer's snapshot" gpu
                viewer_test.py opens ${trainer})
add_python_test("restarts: 20 SIGKILLs change no bit" gpu restart_test.py kills ${trainer})
add_python_test("restarts: SIGTERM and SIGINT lose no step" gpu restart_test.py signals ${trainer})
add_python_test("restarts: every mode resumes from another" gpu restart_test.py modes ${trainer})
add_python_test("restarts: a refused checkpoint is left unchanged" gpu
                restart_test.py refusals ${trainer})
add_python_test("restarts: loss and logits match those of transformers" gpu
                transformers_test.py seeded ${trainer} $<TARGET_FILE:train-logits>)
add_python_test("data: a run on shards resumes in mid-epoch to the same bits" gpu
                data_test.py shards ${trainer})
add_python_test("transformers loads an export that was made with no GPU" host
                transformers_test.py exports ${trainer} $<TARGET_FILE:train-files>)
add_python_test("weights: an exported model gives the trainer's logits in transformers" gpu
                transformers_test.py trained ${trainer} $<TARGET_FILE:train-logits>)
add_python_test("weights: a loaded model has its run's loss and sample" gpu
                weights_test.py loads ${trainer})
add_python_test("weights: top-k draws only the likeliest tokens" gpu
                weights_test.py top_k ${trainer})
add_python_test("weights: a run starts from the checkpoint of another" gpu
                weights_test.py fine_tunes ${trainer})
add_python_test("weights: the best and the last checkpoints are kept" gpu
                weights_test.py keeps ${trainer})
add_python_test("ranks: torchrun and mpirun match one rank at twice the batch" gpu
                ranks_test.py launchers ${trainer})
add_python_test("ranks: killing one ends the other trainer" gpu ranks_test.py killed ${trainer})
add_python_test("ranks: a stopped job resumes at another world size" gpu
                ranks_test.py world_size ${trainer})
add_python_test("ranks: a fake rank writes its snapshot" gpu ranks_test.py fake ${trainer})
add_python_test("the trainer skips exactly the update with a NaN" gpu
                ranks_test.py skips ${trainer})
add_python_test("layouts: 2 x 2 and 1 x 4 ranks match one, with and without a sharded optimizer" gpu
                layouts_test.py grids ${trainer})
add_python_test("layouts: a checkpoint resumes under another" gpu layouts_test.py resumes ${trainer})
add_python_test("layouts: the optimizer's memory falls by the number of ranks" gpu
                layouts_test.py memory ${trainer})
add_python_test("gpt2-xl trains on one card" gpu layouts_test.py largest ${trainer})
set_tests_properties("gpt2-xl trains on one card" PROPERTIES RUN_SERIAL TRUE)

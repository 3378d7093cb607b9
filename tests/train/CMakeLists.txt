add_library(stepgraph_reference STATIC reference.cpp tape.cpp)
stepgraph_configure_target(stepgraph_reference)
target_include_directories(stepgraph_reference PUBLIC ..)
target_link_libraries(stepgraph_reference PUBLIC stepgraph_train_host)

stepgraph_add_test(train-tests
  SOURCES corpus_test.cpp recipe_test.cpp reference_test.cpp
  LIBRARIES stepgraph_reference)
if(STEPGRAPH_HOST_ONLY)
  return()
endif()

stepgraph_add_test(train-program-tests SOURCES start_test.cpp)
stepgraph_add_test(train-gpu-tests GPU
  SOURCES gradient_test.cu program_test.cpp
  LIBRARIES stepgraph_reference stepgraph_train_model nlohmann_json::nlohmann_json)
add_dependencies(train-program-tests stepgraph-train)
add_dependencies(train-gpu-tests stepgraph-check stepgraph-train)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(viewer_test "PyTorch's memory viewer reads the trainer's snapshot")
add_test(NAME ${viewer_test} COMMAND Python3::Interpreter
         ${CMAKE_CURRENT_SOURCE_DIR}/viewer_test.py $<TARGET_FILE:stepgraph-train>)
set_tests_properties(${viewer_test} PROPERTIES LABELS gpu SKIP_RETURN_CODE 77)

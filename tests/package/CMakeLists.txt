set(build ${PROJECT_BINARY_DIR})
add_python_test("package: a moved install serves CMake and pkg-config" host
                package_test.py installed ${build})
add_python_test("package: the archive serves a project with its own fmt" host
                package_test.py archive ${build})
add_python_test("package: the toolkit is found behind a script named nvcc" host
                package_test.py wrapped ${build})
add_python_test("package: a consumer trains" gpu package_test.py trains ${build})
add_python_test("package: LibTorch trains under a Step" gpu package_test.py libtorch ${build})
add_python_test("the port changes at most ten lines" host docs_test.py port)
add_python_test("the manual's code and links are real" host docs_test.py manual)

add_python_test("floors: an old PyTorch is named" host floors_test.py pytorch)
add_python_test("floors: an old CUDA runtime or driver is named" host floors_test.py cuda)
add_python_test("floors: a PyTorch that cannot pause is named" host floors_test.py pausing)
add_python_test("floors: both pyproject.toml files ask for the same" host floors_test.py metadata)

add_python_test("python: a miss names the library that was wanted" host
                python_test.py resolver ${build})
add_python_test("python: a paused model and graph give identical results" gpu
                python_test.py regions ${build})
add_python_test("python: the pause functions take torch_memory_saver's calls" gpu
                python_test.py memory_saver ${build})
add_python_test("python: a region holds nothing that other work shares" gpu
                python_test.py shared_state ${build})
add_python_test("python: the sample goes from the checker's report to a graph" gpu
                python_test.py sample ${build})

add_python_test("python: the Step's samples learn" gpu python_test.py step_samples ${build})

set(step_tests ${PROJECT_SOURCE_DIR}/tests/python)
# Few processes, because each takes seconds to import PyTorch.
add_python_test("python: the Step's guards, data and refusals, on the CPU" host
                python_test.py step_on_cpu ${build} ${step_tests}/guards_test.py
                ${step_tests}/data_test.py ${step_tests}/refusals_test.py
                ${step_tests}/declarations_test.py)
add_python_test("python: the Step's optimizers, host work and trainers, on the CPU" host
                python_test.py step_on_cpu ${build} ${step_tests}/optimizers_test.py
                ${step_tests}/host_tensors_test.py ${step_tests}/host_parts_test.py
                ${step_tests}/tensordict_test.py ${step_tests}/trainers_test.py)
foreach(topic cuda data guards host_parts optimizers order refusals trainers)
  add_python_test("python: the Step's ${topic}, on a GPU" gpu
                  python_test.py step_on_gpu ${build} ${step_tests}/${topic}_test.py)
  set_tests_properties("python: the Step's ${topic}, on a GPU" PROPERTIES COST 60)
endforeach()
add_python_test("python: the Step's two ranks, on the CPU" host
                python_test.py ranks_on_cpu ${build} ${step_tests}/ranks_test.py)
add_python_test("python: the Step's two ranks, on a GPU" gpu
                python_test.py ranks_on_gpu ${build} ${step_tests}/ranks_test.py)
# The longest start first.
set_tests_properties("python: the Step's two ranks, on a GPU" PROPERTIES COST 120)

# It reads the driver's free memory.
set_tests_properties("python: a paused model and graph give identical results"
                     PROPERTIES RUN_SERIAL TRUE)

# Each of these builds the last commit again, and pip needs a package index. Run them with -C slow.
add_python_test("package: FetchContent serves a project with its own fmt" slow
                package_test.py fetched ${build} CONFIGURATIONS slow)
add_python_test("python: pip installs from a git URL" slow
                python_test.py pip ${build} CONFIGURATIONS slow)

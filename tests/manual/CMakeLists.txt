add_python_test("manual: the C++ tutorial goes from a slow loop to a verified graph" gpu
                tutorials_test.py cpp ${PROJECT_BINARY_DIR})
add_python_test("manual: the README's and the tutorial's PyTorch programs, on a GPU" gpu
                tutorials_test.py pytorch ${PROJECT_BINARY_DIR})
add_python_test("manual: the README's and the tutorial's PyTorch programs, on the CPU" host
                tutorials_test.py pytorch_on_cpu ${PROJECT_BINARY_DIR})

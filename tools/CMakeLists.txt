add_subdirectory(check)

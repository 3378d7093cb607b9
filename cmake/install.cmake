# The CMake package, the pkg-config files, the programs, and an archive of them all.

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/stepgraph)

# In the order in which a linker needs them.
set(layers step tensor graph_reader record memory cuda ledger plan rules trace)
list(TRANSFORM layers PREPEND stepgraph_)
set_target_properties(stepgraph_ranks PROPERTIES EXPORT_NAME ranks)
install(TARGETS stepgraph ${layers} EXPORT stepgraph-targets
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS stepgraph_ranks stepgraph_rendezvous EXPORT stepgraph-ranks-targets)
install(DIRECTORY include/ TYPE INCLUDE)
foreach(set stepgraph-targets stepgraph-ranks-targets)
  install(EXPORT ${set} NAMESPACE stepgraph:: DESTINATION ${package_folder})
endforeach()

get_target_property(ranks_libraries stepgraph_ranks LINK_LIBRARIES)
set(needs_nccl FALSE)
if(stepgraph::nccl IN_LIST ranks_libraries)
  set(needs_nccl TRUE)
  set(nccl_flag -lnccl)
endif()
string(REGEX MATCH "^[0-9]+" fmt_major "${fmt_VERSION}")
configure_file(cmake/stepgraph-config.cmake.in stepgraph-config.cmake @ONLY)
write_basic_package_version_file(stepgraph-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/stepgraph-nccl.cmake ${PROJECT_BINARY_DIR}/stepgraph-config.cmake
              ${PROJECT_BINARY_DIR}/stepgraph-config-version.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(GET CUDAToolkit_INCLUDE_DIRS 0 cuda_include)
list(JOIN layers " -l" layer_flags)
foreach(name stepgraph stepgraph-ranks)
  configure_file(cmake/${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

if(TARGET stepgraph-train)
  install(TARGETS stepgraph-bench stepgraph-check stepgraph-train)
  set_target_properties(stepgraph-bench stepgraph-train PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS stepgraph-inject LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  install(FILES ${PROJECT_BINARY_DIR}/lib/stepgraph/corpus.txt DESTINATION lib/stepgraph)
endif()
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/stepgraph DESTINATION ${CMAKE_INSTALL_LIBDIR}
        FILES_MATCHING PATTERN *.so)
install(DIRECTORY docs/ TYPE DOC)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME
      stepgraph-${PROJECT_VERSION}-cuda${CUDAToolkit_VERSION_MAJOR}-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()

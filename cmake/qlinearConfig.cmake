include(CMakeFindDependencyMacro)
find_dependency(absl CONFIG)
include(${CMAKE_CURRENT_LIST_DIR}/Protobuf.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/qlinearTargets.cmake)

cmake_minimum_required(VERSION 3.25)
project(qlinear VERSION 0.1.0 LANGUAGES CXX)

option(QLINEAR_CUDA "Build the CUDA back end, if nvcc is found" ON)
option(QLINEAR_TESTS "Build the tests and benchmarks" ON)
option(QLINEAR_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(base)
add_subdirectory(kernels)
add_subdirectory(proto)
add_subdirectory(server)
add_subdirectory(client)
if(QLINEAR_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

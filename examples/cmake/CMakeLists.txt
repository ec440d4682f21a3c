cmake_minimum_required(VERSION 3.25)
project(gemv LANGUAGES CXX)

find_package(qlinear 0.1 REQUIRED)
add_executable(gemv gemv.cc)
target_link_libraries(gemv PRIVATE qlinear::client)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${QLINEAR_WERROR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

include_directories(${PROJECT_SOURCE_DIR})
# Designated initializers leave fields at their defaults on purpose. GCC 12 sees overlaps in
# std::string that are not there (its bug 105651).
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition;-Wall;-Wextra;-Wno-missing-field-initializers>"
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>")

if(QLINEAR_SANITIZE)
  add_compile_options(-fsanitize=${QLINEAR_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=${QLINEAR_SANITIZE})
endif()

if(QLINEAR_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(QLINEAR_CUDA AND CMAKE_CUDA_COMPILER)
  # sm_80 code runs on all of Ampere and Ada. Newer GPUs compile sm_90's PTX.
  set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "GPU architectures")
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_EXTENSIONS OFF)
  enable_language(CUDA)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # Debian 12's CMake does not know it.
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xfatbin=-compress-all>")
  find_package(CUDAToolkit 12.4 REQUIRED)
elseif(QLINEAR_SERVER)
  set(QLINEAR_CUDA OFF)
  message(NOTICE "qlinear: building for the CPU only (no nvcc, or QLINEAR_CUDA is off)")
endif()

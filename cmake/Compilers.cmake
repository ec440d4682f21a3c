set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${QLINEAR_WERROR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# gRPC's dependencies set it later, which would change every flag on the second configure.
set(THREADS_PREFER_PTHREAD_FLAG ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

# Most of a file's time goes into the libraries' headers, so a target's files compile in batches. No
# two of them may define the same local name.
option(CMAKE_UNITY_BUILD "Compile each target's sources in batches" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

include_directories(${PROJECT_SOURCE_DIR})
# Designated initializers leave fields at their defaults on purpose.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-semantic-interposition;-Wall;-Wextra;-Wno-missing-field-initializers>"
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>")

if(QLINEAR_SANITIZE)
  add_compile_options(-fsanitize=${QLINEAR_SANITIZE} -fno-sanitize-recover=all -O1 -g1)
  # Keeps Abseil's containers as they are in the libraries, which are not instrumented.
  add_compile_definitions(NDEBUG_SANITIZER)
  add_link_options(-fsanitize=${QLINEAR_SANITIZE})
endif()
# For code in which a fuzzer has no paths to find, and which counting them makes several times slower.
if(QLINEAR_SANITIZE MATCHES fuzzer)
  set(without_coverage -fno-sanitize=fuzzer-no-link)
endif()

if(QLINEAR_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(QLINEAR_CUDA AND CMAKE_CUDA_COMPILER)
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    # Machine code runs on all GPUs of its major version. Newer ones compile the last one's PTX.
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90-real 100-real 120)
  endif()
  # Hopper's GEMM needs instructions that no later GPU has.
  list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^90a?(-real)?$" 90a-real)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_EXTENSIONS OFF)
  enable_language(CUDA)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xfatbin=-compress-all>")
  find_package(CUDAToolkit 12.8 REQUIRED)
elseif(QLINEAR_SERVER)
  set(QLINEAR_CUDA OFF)
  message(NOTICE "qlinear: building for the CPU only (no nvcc, or QLINEAR_CUDA is off)")
endif()

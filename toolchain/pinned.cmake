# A toolchain file for what install.py has put under build/toolchain.
cmake_path(SET QLINEAR_TOOLCHAIN NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../build/toolchain)

set(gcc ${QLINEAR_TOOLCHAIN}/bin/x86_64-conda-linux-gnu-g++)
if(NOT CMAKE_CXX_COMPILER)
  set(CMAKE_CXX_COMPILER ${gcc})
endif()
set(CMAKE_CUDA_COMPILER ${QLINEAR_TOOLCHAIN}/bin/nvcc)
set(CMAKE_CUDA_HOST_COMPILER ${gcc})
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,-rpath,${QLINEAR_TOOLCHAIN}/lib)

list(PREPEND CMAKE_PREFIX_PATH ${QLINEAR_TOOLCHAIN} ${QLINEAR_TOOLCHAIN}/targets/x86_64-linux)
list(PREPEND CMAKE_LIBRARY_PATH ${QLINEAR_TOOLCHAIN}/x86_64-conda-linux-gnu/sysroot/usr/lib64)
set(CMAKE_FIND_USE_CMAKE_SYSTEM_PATH OFF)
set(CMAKE_IGNORE_PREFIX_PATH / /usr /usr/local)

# pip builds with the pinned toolchain too. Even Python's headers come from there, because many
# machines lack them. From 3.12 on, one set serves all versions.
if(SKBUILD_SOABI MATCHES "^cpython-311-")
  set(python python3.11)
elseif(SKBUILD_SABI_VERSION)
  set(python python3.12)
else()
  message(FATAL_ERROR "qlinear needs CPython 3.11 or newer, with the GIL")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/install.py core ${python}
  COMMAND_ERROR_IS_FATAL ANY)

set(CMAKE_TOOLCHAIN_FILE ${CMAKE_CURRENT_LIST_DIR}/pinned.cmake)
set(Python_ROOT_DIR ${CMAKE_SOURCE_DIR}/build/toolchain/envs/${python})
set(Python_EXECUTABLE ${Python_ROOT_DIR}/bin/python3)
set(Python_INCLUDE_DIR ${Python_ROOT_DIR}/include/${python})

set(ggml ${QLINEAR_LLAMA_CPP}/ggml)
if(NOT EXISTS ${ggml}/src/ggml-backend-impl.h)
  message(FATAL_ERROR "QLINEAR_LLAMA_CPP must be a source tree of llama.cpp: ${ggml} is missing")
endif()
# Whoever knows that the headers also fit another version names that in QLINEAR_GGML_VERSION.
if(NOT QLINEAR_GGML_VERSION)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ggml}/CMakeLists.txt)
  file(STRINGS ${ggml}/CMakeLists.txt numbers REGEX [[^set\(GGML_VERSION_(MAJOR|MINOR|PATCH) ]])
  list(TRANSFORM numbers REPLACE "[^0-9]" "")
  list(JOIN numbers . QLINEAR_GGML_VERSION)
endif()

# ggml's functions come from the program that loads it.
add_library(ggml-qlinear MODULE blocks.cc executor.cc plugin.cc weights.cc)
target_include_directories(ggml-qlinear SYSTEM PRIVATE ${ggml}/include ${ggml}/src)
target_link_libraries(ggml-qlinear PRIVATE qlinear_frontends qlinear_format)
target_link_options(ggml-qlinear PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(ggml-qlinear PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set_source_files_properties(plugin.cc PROPERTIES
  COMPILE_DEFINITIONS QLINEAR_GGML_VERSION="${QLINEAR_GGML_VERSION}")
if(QLINEAR_TOOLCHAIN)
  # llama.cpp may have loaded an older libstdc++.
  add_custom_command(TARGET ggml-qlinear POST_BUILD
    COMMAND python3 ${PROJECT_SOURCE_DIR}/toolchain/carry.py ggml-qlinear libggml-qlinear.so
            --name-prefix=qlinear-
    WORKING_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

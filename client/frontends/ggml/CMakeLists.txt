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

# All but the executor. ggml's functions come from the program that loads the plugin.
add_library(qlinear_ggml OBJECT blocks.cc plugin.cc weights.cc)
target_include_directories(qlinear_ggml SYSTEM PUBLIC ${ggml}/include ${ggml}/src)
target_link_libraries(qlinear_ggml PUBLIC qlinear_frontends qlinear_format)
target_link_options(qlinear_ggml INTERFACE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_source_files_properties(plugin.cc PROPERTIES
  COMPILE_DEFINITIONS QLINEAR_GGML_VERSION="${QLINEAR_GGML_VERSION}")

function(add_ggml_plugin name executor)
  add_library(${name} MODULE ${executor})
  target_link_libraries(${name} PRIVATE qlinear_ggml)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  if(QLINEAR_TOOLCHAIN)
    # llama.cpp may have loaded an older libstdc++.
    add_custom_command(TARGET ${name} POST_BUILD
      COMMAND python3 ${PROJECT_SOURCE_DIR}/toolchain/carry.py ${name} lib${name}.so --name-prefix=qlinear-
      WORKING_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  endif()
endfunction()

add_ggml_plugin(ggml-qlinear executor.cc)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS conversions.cc exit.cc module.cc session.cc)
target_link_libraries(_native PRIVATE qlinear_client qlinear_format)
target_link_options(_native PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
install(TARGETS _native DESTINATION qlinear)
if(QLINEAR_TOOLCHAIN)
  # The process may have loaded an older libstdc++, or another gRPC.
  carry_libraries(qlinear/lib FOR qlinear/$<TARGET_FILE_NAME:_native> FLAGS --name-prefix=qlinear-)
endif()

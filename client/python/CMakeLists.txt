find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS conversions.cc exit.cc module.cc session.cc)
target_link_libraries(_native PRIVATE qlinear_frontends qlinear_format)
target_link_options(_native PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
install(TARGETS _native DESTINATION qlinear)

# qlinear.v1, for programs that use grpcio themselves.
set(protos qlinear/v1/admin.proto qlinear/v1/linear.proto)
set(stubs ${CMAKE_CURRENT_BINARY_DIR}/stubs)
file(MAKE_DIRECTORY ${stubs})
add_custom_target(qlinear_python_stubs ALL
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/proto --python_out ${stubs} --pyi_out ${stubs}
          --grpc_out ${stubs} --plugin protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_python_plugin> ${protos})
install(DIRECTORY ${stubs}/qlinear DESTINATION .)

if(QLINEAR_TOOLCHAIN)
  # The process may have loaded an older libstdc++, or another gRPC.
  carry_libraries(qlinear/lib FOR qlinear/$<TARGET_FILE_NAME:_native> FLAGS --name-prefix=qlinear-)
endif()

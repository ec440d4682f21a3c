set(generated_dir ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated_dir})

add_library(qlinear_proto handover.cc messages.cc shared_memory.cc wire.cc)
target_include_directories(qlinear_proto SYSTEM PUBLIC ${generated_dir})
target_link_libraries(qlinear_proto PUBLIC gRPC::grpc++ protobuf::libprotobuf absl::statusor qlinear_base)
if(QLINEAR_TOOLCHAIN)
  target_compile_definitions(qlinear_proto PRIVATE QLINEAR_CARRIES_GRPC)
  target_link_libraries(qlinear_proto PRIVATE absl::flags_reflection)
endif()

# Only clients need the stubs. Only the server has the standard protocols: a program that links the
# client may have its own copy of them.
add_library(qlinear_stubs)
add_library(qlinear_standard_protos EXCLUDE_FROM_ALL)
target_link_libraries(qlinear_stubs PUBLIC qlinear_proto)
target_link_libraries(qlinear_standard_protos PUBLIC qlinear_proto)

foreach(name qlinear/v1/linear qlinear/v1/admin grpc/health/v1/health grpc/reflection/v1/reflection
    inference/inference)
  set(stem ${generated_dir}/${name})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out ${generated_dir}
            --grpc_out ${generated_dir} --plugin protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
            ${name}.proto
    DEPENDS ${name}.proto)
  if(name MATCHES ^qlinear)
    target_sources(qlinear_proto PRIVATE ${stem}.pb.cc)
    target_sources(qlinear_stubs PRIVATE ${stem}.grpc.pb.cc)
  else()
    target_sources(qlinear_standard_protos PRIVATE ${stem}.pb.cc)
  endif()
  set_source_files_properties(${stem}.pb.cc PROPERTIES COMPILE_OPTIONS "-O2;-w")
  set_source_files_properties(${stem}.grpc.pb.cc PROPERTIES COMPILE_OPTIONS "-O0;-w")
endforeach()

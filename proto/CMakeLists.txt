set(generated_dir ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated_dir})

# The server needs only the messages. The stubs are for clients.
add_library(qlinear_proto wire.cc)
add_library(qlinear_stubs)
foreach(name qlinear/v1/linear qlinear/v1/admin grpc/health/v1/health grpc/reflection/v1/reflection)
  set(stem ${generated_dir}/${name})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out ${generated_dir}
            --grpc_out ${generated_dir} --plugin protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
            ${name}.proto
    DEPENDS ${name}.proto)
  target_sources(qlinear_proto PRIVATE ${stem}.pb.cc)
  if(name MATCHES ^qlinear)
    target_sources(qlinear_stubs PRIVATE ${stem}.grpc.pb.cc)
  endif()
  set_source_files_properties(${stem}.pb.cc PROPERTIES COMPILE_OPTIONS "-O2;-w")
  set_source_files_properties(${stem}.grpc.pb.cc PROPERTIES COMPILE_OPTIONS "-O0;-w")
endforeach()
target_include_directories(qlinear_proto SYSTEM PUBLIC ${generated_dir})
target_link_libraries(qlinear_proto PUBLIC gRPC::grpc++ protobuf::libprotobuf absl::statusor)
target_link_libraries(qlinear_stubs PUBLIC qlinear_proto)

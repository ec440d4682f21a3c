add_library(qlinear_client
  cpp/client.cc cpp/connection.cc cpp/dispatcher.cc cpp/exchanges.cc cpp/pump.cc cpp/split.cc
  cpp/tensor.cc)
add_library(qlinear::client ALIAS qlinear_client)
target_include_directories(qlinear_client PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_features(qlinear_client PUBLIC cxx_std_20)
target_link_libraries(qlinear_client PUBLIC qlinear_stubs PRIVATE absl::flat_hash_map qlinear_format)

# The benchmarks and the tests use these too.
add_library(qlinear_client_tools cli/load_generator.cc cli/tensor_file.cc)
target_link_libraries(qlinear_client_tools PUBLIC qlinear_client qlinear_safetensors)

add_executable(qlinear cli/bench_command.cc cli/compute_commands.cc cli/main.cc cli/model_commands.cc)
target_link_libraries(qlinear PRIVATE CLI11::CLI11 qlinear_client_tools)
# It runs once, and optimizing it takes long.
set_source_files_properties(cli/main.cc PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS QLINEAR_VERSION="${PROJECT_VERSION}")

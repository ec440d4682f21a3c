# The benchmarks and the tests use these too.
add_library(qlinear_client_tools load_generator.cc replace_file.cc tensor_file.cc)
target_link_libraries(qlinear_client_tools PUBLIC qlinear_client qlinear_storage)

add_executable(qlinear bench_command.cc compute_commands.cc main.cc model_commands.cc slim_command.cc)
target_link_libraries(qlinear PRIVATE CLI11::CLI11 qlinear_client_tools qlinear_frontends)
# It runs once, and optimizing it takes long.
set_source_files_properties(main.cc PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS QLINEAR_VERSION="${PROJECT_VERSION}")

add_library(qlinear_client
  client.cc compute.cc connection.cc dispatcher.cc exchanges.cc join.cc pump.cc queries.cc replicas.cc
  split.cc survey.cc swap.cc tensor.cc versions.cc)
target_include_directories(qlinear_client PUBLIC ${PROJECT_SOURCE_DIR}/client/include)
target_link_libraries(qlinear_client PUBLIC qlinear_stubs PRIVATE absl::flat_hash_map qlinear_format)

add_library(qlinear_client
  client.cc connection.cc dispatcher.cc job.cc join.cc part.cc pump.cc queries.cc replicas.cc route.cc
  split.cc survey.cc swap.cc tensor.cc versions.cc transport/grpc_carriers.cc transport/heap.cc
  transport/shared_carrier.cc transport/shared_rings.cc transport/stream.cc)
target_include_directories(qlinear_client PUBLIC ${PROJECT_SOURCE_DIR}/client/include)
target_link_libraries(qlinear_client PUBLIC qlinear_stubs absl::flat_hash_map PRIVATE qlinear_format)

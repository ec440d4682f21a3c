add_library(qlinear_frontends environment.cc gguf_catalog.cc shared_inputs.cc)
target_link_libraries(qlinear_frontends PUBLIC qlinear_client absl::node_hash_map)

if(QLINEAR_LLAMA_CPP)
  add_subdirectory(ggml)
endif()

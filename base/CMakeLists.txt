add_library(qlinear_base address.cc log.cc machine.cc memory.cc text.cc thread_pool.cc
  token_file.cc)
target_link_libraries(qlinear_base
  PUBLIC absl::statusor absl::strings fmt::fmt Threads::Threads
  PRIVATE nlohmann_json::nlohmann_json spdlog::spdlog)

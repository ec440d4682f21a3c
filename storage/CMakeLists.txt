add_library(qlinear_storage file.cc safetensors.cc tensor.cc unpack.cc)
target_link_libraries(qlinear_storage PUBLIC qlinear_format nlohmann_json::nlohmann_json)

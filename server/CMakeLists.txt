# The command-line client reads tensors from files with this too.
add_library(qlinear_safetensors checkpoint/file.cc checkpoint/safetensors.cc checkpoint/tensor.cc
  checkpoint/unpack.cc)
target_link_libraries(qlinear_safetensors PUBLIC qlinear_format nlohmann_json::nlohmann_json)

if(NOT QLINEAR_SERVER)
  return()
endif()

# Everything that runs without gRPC.
add_library(qlinear_engine
  checkpoint/checkpoint.cc checkpoint/config.cc checkpoint/gguf.cc checkpoint/layer_finder.cc
  checkpoint/layer_tensors.cc checkpoint/pattern.cc
  checkpoint/schemes/auto_round.cc checkpoint/schemes/awq.cc checkpoint/schemes/block_fp8.cc
  checkpoint/schemes/compressed_tensors.cc checkpoint/schemes/deepspeed.cc
  checkpoint/schemes/eetq.cc checkpoint/schemes/fpx.cc checkpoint/schemes/gguf_blocks.cc
  checkpoint/schemes/gptq.cc checkpoint/schemes/mxfp4.cc checkpoint/schemes/scheme.cc
  checkpoint/schemes/w4afp8.cc
  model/block_finder.cc model/fingerprint.cc model/loader.cc model/model.cc model/model_types.cc
  model/registry.cc model/sharding.cc
  engine/call.cc engine/engine.cc engine/flight.cc engine/pass.cc)
target_link_libraries(qlinear_engine
  PUBLIC qlinear_kernels qlinear_safetensors absl::flat_hash_map
  PRIVATE PkgConfig::pcre2 PkgConfig::xxhash)

add_library(qlinear_net net/connections.cc net/listener.cc net/socket.cc)
target_link_libraries(qlinear_net PUBLIC qlinear_base absl::flat_hash_map)

add_library(qlinear_server
  access/access.cc access/certificates.cc access/tls.cc access/token_set.cc access/watched_file.cc
  rpc/admin_handlers.cc rpc/compute_handlers.cc rpc/dequantize_handler.cc rpc/event_loop.cc
  rpc/health_handlers.cc rpc/inference_handlers.cc rpc/inference_request.cc rpc/library_logs.cc
  rpc/listing_handlers.cc rpc/open_rpcs.cc rpc/parse.cc rpc/reflection_handler.cc rpc/rpc.cc
  rpc/rpc_server.cc rpc/validation.cc rpc/wire_call.cc
  telemetry/http_server.cc telemetry/metrics.cc options.cc server.cc)
target_link_libraries(qlinear_server
  PUBLIC qlinear_engine qlinear_net qlinear_proto qlinear_standard_protos
  PRIVATE CLI11::CLI11 OpenSSL::Crypto absl::log_initialize absl::log_sink_registry prometheus-cpp::core)
target_include_directories(qlinear_server SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})

add_library(qlinear_allocator INTERFACE)
if(NOT QLINEAR_SANITIZE)  # Sanitizers bring their own.
  target_sources(qlinear_allocator INTERFACE allocator.cc)
  target_link_libraries(qlinear_allocator INTERFACE PkgConfig::jemalloc)
endif()

add_executable(qlinear-server main.cc)
target_link_libraries(qlinear-server PRIVATE qlinear_allocator qlinear_server)

set_source_files_properties(main.cc options.cc rpc/inference_handlers.cc telemetry/metrics.cc
  PROPERTIES COMPILE_DEFINITIONS QLINEAR_VERSION="${PROJECT_VERSION}")
# It runs once, and optimizing it takes long.
set_source_files_properties(options.cc PROPERTIES COMPILE_OPTIONS -O0)

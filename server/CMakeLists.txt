add_library(qlinear_engine
  checkpoint/checkpoint.cc checkpoint/config.cc checkpoint/families.cc checkpoint/gguf.cc
  checkpoint/layer_finder.cc checkpoint/layer_tensors.cc checkpoint/orientation.cc
  checkpoint/pattern.cc checkpoint/tensor_names.cc checkpoint/tower.cc checkpoint/weight_files.cc
  checkpoint/schemes/auto_round.cc checkpoint/schemes/awq.cc checkpoint/schemes/bitsandbytes.cc
  checkpoint/schemes/choice.cc checkpoint/schemes/compressed_tensors.cc
  checkpoint/schemes/deepspeed.cc checkpoint/schemes/eetq.cc checkpoint/schemes/fp8.cc
  checkpoint/schemes/fpx.cc checkpoint/schemes/gguf_blocks.cc checkpoint/schemes/gguf_grids.cc
  checkpoint/schemes/gptq.cc checkpoint/schemes/mlx.cc checkpoint/schemes/modelopt.cc
  checkpoint/schemes/mxfp4.cc checkpoint/schemes/scheme.cc checkpoint/schemes/w4afp8.cc
  model/block_finder.cc model/fingerprint.cc model/formula.cc model/inventory.cc model/loader.cc
  model/model.cc model/registry.cc model/samples.cc model/sharding.cc
  engine/early_launch.cc engine/engine.cc engine/fair_queue.cc engine/flight.cc engine/forecast.cc
  engine/pass.cc)
target_link_libraries(qlinear_engine
  PUBLIC qlinear_kernels qlinear_storage absl::flat_hash_map
  PRIVATE PkgConfig::pcre2 PkgConfig::xxhash)

add_library(qlinear_net net/connections.cc net/listener.cc net/socket.cc)
target_link_libraries(qlinear_net PUBLIC qlinear_base absl::flat_hash_map)

# All that a call passes, short of gRPC.
add_library(qlinear_calls
  call/account.cc call/served_call.cc ops/dequantize.cc ops/feed_forward.cc ops/gemv.cc
  ops/operands.cc telemetry/metrics.cc transport/shm/attachment.cc transport/shm/attachments.cc)
target_link_libraries(qlinear_calls PUBLIC qlinear_engine qlinear_proto PRIVATE prometheus-cpp::core)

set(grpc_sources admin_handlers.cc attach_handler.cc compute_handlers.cc dequantize_handler.cc
  health_handlers.cc inference_handlers.cc inference_request.cc library_logs.cc listing_handlers.cc
  open_rpcs.cc parse.cc reflection_handler.cc rpc.cc rpc_server.cc wire_call.cc)
list(TRANSFORM grpc_sources PREPEND transport/grpc/)
add_library(qlinear_server ${grpc_sources}
  access/access.cc access/certificates.cc access/tls.cc access/token_set.cc access/watched_file.cc
  telemetry/http_server.cc transport/event_loop.cc options.cc server.cc)
target_link_libraries(qlinear_server
  PUBLIC qlinear_calls qlinear_net qlinear_standard_protos
  PRIVATE CLI11::CLI11 OpenSSL::Crypto absl::log_initialize absl::log_sink_registry)
target_include_directories(qlinear_server SYSTEM PRIVATE ${BOOST_INCLUDE_DIR})

add_library(qlinear_allocator INTERFACE)
if(NOT QLINEAR_SANITIZE)  # Sanitizers bring their own.
  target_sources(qlinear_allocator INTERFACE allocator.cc)
  target_link_libraries(qlinear_allocator INTERFACE PkgConfig::jemalloc)
endif()

add_executable(qlinear-server check.cc main.cc)
target_link_libraries(qlinear-server PRIVATE qlinear_allocator qlinear_server)

set_source_files_properties(main.cc options.cc transport/grpc/inference_handlers.cc
  telemetry/metrics.cc
  PROPERTIES COMPILE_DEFINITIONS QLINEAR_VERSION="${PROJECT_VERSION}")
# These run once, and optimizing them takes long.
set_source_files_properties(check.cc options.cc PROPERTIES COMPILE_OPTIONS -O0)

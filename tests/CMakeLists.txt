find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/qlinear)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/data/checkpoints
  ${PROJECT_BINARY_DIR}/share/qlinear/checkpoints SYMBOLIC)

add_compile_options(${without_coverage})

add_library(qlinear_test_support
  support/abuse.cc support/checkpoint_writer.cc support/files.cc support/gguf_writer.cc
  support/packers.cc support/process.cc support/random.cc support/raw_socket.cc
  support/reference.cc support/scaled_packers.cc support/server_process.cc)
target_link_libraries(qlinear_test_support PUBLIC qlinear_format)
target_include_directories(qlinear_test_support PUBLIC ${PROJECT_SOURCE_DIR}/client/include)

# Only the sanitizer links it, but the linters need its flags.
add_library(qlinear_tsan_abseil OBJECT EXCLUDE_FROM_ALL support/tsan_abseil.cc)
if(QLINEAR_SANITIZE STREQUAL thread)
  target_sources(qlinear_proto PRIVATE $<TARGET_OBJECTS:qlinear_tsan_abseil>)
endif()

# The time goes into the libraries, so optimizing the rest would only slow the build.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-O0>")

function(add_test_program name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cc)
  if(QLINEAR_SANITIZE STREQUAL thread)  # It runs no others.
    list(FILTER sources INCLUDE REGEX "/(client|early_launch|engine|lifecycle|loader|shared_memory)_test")
  endif()
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE GTest::gmock_main qlinear_test_support ${ARGN})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    PROPERTIES LABELS ${folder} TIMEOUT 600)
endfunction()

add_test_program(qlinear-unit-tests unit qlinear_calls qlinear_client_tools qlinear_net)
if(QLINEAR_CUDA)
  target_sources(qlinear-unit-tests PRIVATE unit/cuda/gemm_test.cc unit/cuda/without_pools_test.cc)
  target_link_libraries(qlinear-unit-tests PRIVATE CUDA::cudart_static)
  target_link_options(qlinear-unit-tests PRIVATE LINKER:--wrap=cudaDeviceGetAttribute)
endif()

add_executable(qlinear-rigged-server integration/rigged_server.cc)
target_link_libraries(qlinear-rigged-server PRIVATE qlinear_server)
add_test_program(qlinear-integration-tests integration
  qlinear_client_tools qlinear_kernels qlinear_standard_protos)
target_sources(qlinear-integration-tests PRIVATE integration/harness.cc)
# ThreadSanitizer cannot follow a server's RPCs through gRPC, so its tests start ASan's programs.
if(NOT QLINEAR_SANITIZE STREQUAL thread)
  add_dependencies(qlinear-integration-tests qlinear qlinear-server qlinear-rigged-server)
endif()
# Their clients move to shared memory, so they run again with servers that offer none.
gtest_discover_tests(qlinear-integration-tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
  NO_PRETTY_VALUES TEST_PREFIX grpc. TEST_FILTER -SharedMemory*
  PROPERTIES LABELS integration TIMEOUT 600 ENVIRONMENT QLINEAR_TEST_GRPC=1)

add_executable(qlinear-soak soak/soak.cc)
target_link_libraries(qlinear-soak PRIVATE CLI11::CLI11 qlinear_client_tools qlinear_test_support)
set(soak_calls 30000)
if(QLINEAR_SANITIZE)
  set(soak_calls 2000)
endif()
add_test(NAME ShortSoak COMMAND qlinear-soak --calls ${soak_calls})
# Among its strangers, a new connection has only a short time to show its token.
set_tests_properties(ShortSoak PROPERTIES RUN_SERIAL ON)

# Without libFuzzer they cannot be linked, but the linters still need their flags.
foreach(name checkpoint request shared_memory)
  if(QLINEAR_SANITIZE MATCHES fuzzer)
    add_executable(qlinear-fuzz-${name} fuzz/${name}.cc)
    target_link_options(qlinear-fuzz-${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(qlinear-fuzz-${name} OBJECT EXCLUDE_FROM_ALL fuzz/${name}.cc)
  endif()
  target_link_libraries(qlinear-fuzz-${name}
    PRIVATE qlinear_client_tools qlinear_server qlinear_test_support)
endforeach()

add_library(qlinear_bench_support bench/bare_client.cc bench/models.cc bench/ping_pong.cc)
target_compile_options(qlinear_bench_support PRIVATE -O2)
target_link_libraries(qlinear_bench_support PUBLIC CLI11::CLI11 qlinear_client_tools qlinear_test_support)
foreach(name bare_server load_bench round_trip_bench)
  string(REPLACE _ - program qlinear-${name})
  add_executable(${program} bench/${name}.cc)
  target_link_libraries(${program} PRIVATE qlinear_bench_support qlinear_standard_protos)
endforeach()
target_link_libraries(qlinear-bare-server PRIVATE qlinear_allocator)

if(QLINEAR_LLAMA_CPP)
  add_ggml_plugin(ggml-free-calls bench/free_calls.cc)
  set_target_properties(ggml-free-calls PROPERTIES EXCLUDE_FROM_ALL ON)
  target_compile_options(ggml-free-calls PRIVATE -O2)

  # It links only with a source tree that has been built.
  add_executable(qlinear-cpu-bench EXCLUDE_FROM_ALL bench/cpu_bench.cc bench/llama_cpu.cc)
  target_compile_options(qlinear-cpu-bench PRIVATE -O2)
  target_include_directories(qlinear-cpu-bench SYSTEM PRIVATE ${QLINEAR_LLAMA_CPP}/ggml/include)
  target_link_directories(qlinear-cpu-bench PRIVATE ${QLINEAR_LLAMA_CPP}/build/bin)
  target_link_libraries(qlinear-cpu-bench PRIVATE ggml-base ggml-cpu qlinear_kernels qlinear_test_support)
  # Its libraries need the machine's own glibc and OpenMP, which the pinned linker does not see.
  target_link_options(qlinear-cpu-bench PRIVATE LINKER:--allow-shlib-undefined)
endif()

if(TARGET CUDA::cublas AND QLINEAR_CUDA)
  add_executable(qlinear-kernel-bench bench/baselines.cu bench/kernel_bench.cc)
  target_link_libraries(qlinear-kernel-bench
    PRIVATE CLI11::CLI11 CUDA::cublas CUDA::cudart_static qlinear_kernels qlinear_test_support)
endif()

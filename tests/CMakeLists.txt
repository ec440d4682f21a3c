find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/qlinear)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/data/checkpoints
  ${PROJECT_BINARY_DIR}/share/qlinear/checkpoints SYMBOLIC)

add_library(qlinear_test_support
  support/abuse.cc support/checkpoint_writer.cc support/files.cc support/gguf_writer.cc
  support/packers.cc support/process.cc support/random.cc support/raw_socket.cc
  support/reference.cc support/server_process.cc)
target_link_libraries(qlinear_test_support PUBLIC qlinear_format)
target_include_directories(qlinear_test_support PUBLIC ${PROJECT_SOURCE_DIR}/client/include)

# The time goes into the libraries, so optimizing the rest would only slow the build.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-O0>")

function(add_test_program name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cc)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE GTest::gmock_main qlinear_test_support ${ARGN})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    PROPERTIES LABELS ${folder} TIMEOUT 600)
endfunction()

add_test_program(qlinear-unit-tests unit qlinear_engine qlinear_net)

add_executable(qlinear-rigged-server integration/rigged_server.cc)
target_link_libraries(qlinear-rigged-server PRIVATE qlinear_server)
add_test_program(qlinear-integration-tests integration
  qlinear_client_tools qlinear_kernels qlinear_standard_protos)
target_sources(qlinear-integration-tests PRIVATE integration/harness.cc)
add_dependencies(qlinear-integration-tests qlinear qlinear-server qlinear-rigged-server)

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
foreach(name checkpoint request)
  if(QLINEAR_SANITIZE MATCHES fuzzer)
    add_executable(qlinear-fuzz-${name} fuzz/${name}.cc)
    target_link_options(qlinear-fuzz-${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(qlinear-fuzz-${name} OBJECT EXCLUDE_FROM_ALL fuzz/${name}.cc)
  endif()
  target_link_libraries(qlinear-fuzz-${name}
    PRIVATE qlinear_client_tools qlinear_server qlinear_test_support)
endforeach()

add_library(qlinear_bench_support bench/bare_client.cc bench/ping_pong.cc)
target_compile_options(qlinear_bench_support PRIVATE -O2)
target_link_libraries(qlinear_bench_support PUBLIC CLI11::CLI11 qlinear_client_tools qlinear_test_support)
foreach(name bare_server load_bench round_trip_bench)
  string(REPLACE _ - program qlinear-${name})
  add_executable(${program} bench/${name}.cc)
  target_link_libraries(${program} PRIVATE qlinear_bench_support qlinear_standard_protos)
endforeach()
target_link_libraries(qlinear-bare-server PRIVATE qlinear_allocator)

pkg_check_modules(openblas IMPORTED_TARGET openblas)
if(openblas_FOUND)
  add_executable(qlinear-cpu-bench bench/cpu_bench.cc)
  target_link_libraries(qlinear-cpu-bench PRIVATE PkgConfig::openblas qlinear_kernels qlinear_test_support)
endif()

if(TARGET CUDA::cublas AND QLINEAR_CUDA)
  add_executable(qlinear-kernel-bench bench/baselines.cu bench/kernel_bench.cc)
  target_link_libraries(qlinear-kernel-bench
    PRIVATE CLI11::CLI11 CUDA::cublas CUDA::cudart_static qlinear_kernels qlinear_test_support)
endif()

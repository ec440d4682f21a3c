add_library(qlinear_format
  format/float_type.cc format/quantized_matrix.cc format/quantizer.cc format/slicing.cc
  format/tiling.cc)
target_link_libraries(qlinear_format PUBLIC qlinear_base)
# These let the compiler vectorize comparisons and marked sums. Neither changes a rounding mode.
target_compile_options(qlinear_format PRIVATE -fno-trapping-math -fopenmp-simd)

if(NOT QLINEAR_SERVER)
  return()
endif()

add_library(qlinear_kernels cpu/cpu_backend.cc cpu/panel.cc)
target_link_libraries(qlinear_kernels PUBLIC qlinear_format PRIVATE hwy::hwy)
# It includes itself once for each instruction set.
set_source_files_properties(cpu/panel.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "${without_coverage}")

if(NOT QLINEAR_CUDA)
  target_sources(qlinear_kernels PRIVATE cuda/without_cuda.cc)
  return()
endif()

set(CMAKE_UNITY_BUILD OFF)
add_library(qlinear_gpu_code
  cuda/deliver.cu cuda/dequantize.cu cuda/gemv/general.cu cuda/mix.cu cuda/stage.cu)
# One object for each element type, so that they compile in parallel.
foreach(element U2 U3 U4 U5 U6 U8 E2M1 E2M2 E2M3 E3M2 E4M3
    Codebook2 Codebook3 Codebook4 WideCodebook4 F16 BF16 F32)
  add_library(qlinear_kernels_${element} OBJECT cuda/tensor_core_kernels.cu)
  target_compile_definitions(qlinear_kernels_${element} PRIVATE QLINEAR_ELEMENT=k${element})
  target_link_libraries(qlinear_gpu_code PRIVATE qlinear_kernels_${element})
endforeach()

target_sources(qlinear_kernels PRIVATE
  cuda/cuda_backend.cc cuda/cuda_lane.cc cuda/cuda_weights.cc cuda/device.cc cuda/gemm/choice.cc
  cuda/launch_plan.cc cuda/launcher.cc cuda/parcel.cc cuda/program.cc cuda/registration.cc
  cuda/runtime.cc cuda/uploader.cc)
# The static runtime lets one binary start with or without a driver.
target_link_libraries(qlinear_kernels PRIVATE qlinear_gpu_code CUDA::cudart_static)
if(90a-real IN_LIST CMAKE_CUDA_ARCHITECTURES)
  set_source_files_properties(cuda/device.cc PROPERTIES COMPILE_DEFINITIONS QLINEAR_HAS_SM_90A)
endif()

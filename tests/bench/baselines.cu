#include <cublas_v2.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/runtime.h"
#include "tests/bench/baselines.h"

namespace qlinear::bench {
namespace {

constexpr int kThreads = 512;
constexpr int kLoadsAtOnce = 4;

struct Span {
  const uint4* data;
  unsigned count;
};

__device__ uint32_t never_written;

__global__ void __launch_bounds__(kThreads) ReadOnly(const Span span) {
  cuda::LetNextKernelStart();
  const unsigned stride = gridDim.x * kThreads;
  uint32_t mixed = 0;
  for (unsigned first = blockIdx.x * kThreads + threadIdx.x; first < span.count;
       first += kLoadsAtOnce * stride) {
    uint4 values[kLoadsAtOnce] = {};
#pragma unroll
    for (unsigned i = 0; i < kLoadsAtOnce; ++i) {
      if (first + i * stride < span.count)
        cuda::LoadOnce(span.data + (first + i * stride), values[i]);
    }
    for (const uint4& value : values) mixed ^= value.x ^ value.y ^ value.z ^ value.w;
  }
  cuda::WaitForPreviousKernel();
  if (mixed == 0x9e3779b9) never_written = mixed;
}

}  // namespace

void LaunchReadOnly(const uint8_t* data, int64_t bytes, int multiprocessors, bool overlap,
                    cudaStream_t stream) {
  const Span span{reinterpret_cast<const uint4*>(data),
                  static_cast<unsigned>(bytes / sizeof(uint4))};
  const unsigned blocks = std::min<unsigned>(2 * multiprocessors, CeilDiv(span.count, kThreads));
  cuda::Launch(cuda::AddressOf(ReadOnly), {blocks, kThreads}, &span, stream, overlap);
}

void LaunchCublas(const void* w, const void* x, void* y, int n, int k, int m, cudaStream_t stream) {
  static cublasHandle_t handle = nullptr;
  if (handle == nullptr) cublasCreate(&handle);
  cublasSetStream(handle, stream);
  const float one = 1;
  const float zero = 0;
  const cublasStatus_t status =
      cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, &one, w, CUDA_R_16F, k, x, CUDA_R_16F,
                   k, &zero, y, CUDA_R_16F, n, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  cuda::Check(status == CUBLAS_STATUS_SUCCESS ? cudaSuccess : cudaErrorUnknown, "run cuBLAS");
}

}  // namespace qlinear::bench

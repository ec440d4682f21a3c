// The weighted sum of each row's experts.
#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/ptx.cuh"

namespace qlinear::cuda {
namespace {

__global__ void __launch_bounds__(kMixThreads) Mix(const __grid_constant__ Mixture mixture) {
  __shared__ int32_t rows[kMaxTermsPerRow];
  __shared__ float weights[kMaxTermsPerRow];
  static_assert(kMaxTermsPerRow <= kMixThreads);

  // The terms are in host memory: read each once, while the experts are still being computed.
  const int row = static_cast<int>(blockIdx.y);
  if (threadIdx.x < mixture.terms_per_row) {
    const Term term = mixture.terms[row * mixture.terms_per_row + threadIdx.x];
    rows[threadIdx.x] = term.row;
    weights[threadIdx.x] = term.weight;
  }
  __syncthreads();
  WaitForPreviousKernel();

  const int column = static_cast<int>(blockIdx.x * kMixThreads + threadIdx.x);
  if (column >= mixture.columns) return;
  float sum = 0;
#pragma unroll 8
  for (int i = 0; i < mixture.terms_per_row; ++i) {
    const float part = rows[i] < 0 ? 0 : mixture.parts[int64_t{rows[i]} * mixture.columns + column];
    sum = fmaf(weights[i], part, sum);
  }
  Store(mixture.output.type, mixture.output.At(row, column), sum);
}

}  // namespace

Kernel MixKernel() { return AddressOf(Mix); }

}  // namespace qlinear::cuda

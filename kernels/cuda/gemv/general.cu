// GEMV in plain F32, for what the tensor-core loop cannot do exactly: unusual groups, F32 weights,
// and 16-bit weights whose type differs from the input's.
#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/jobs.cuh"
#include "kernels/cuda/weight_runs.cuh"

namespace qlinear::cuda {
namespace {

// Block: (kWarpSize, kGeneralWarps). The warps take the panel's tiles in turn.
template <Element kElement>
__global__ void __launch_bounds__(kGeneralWarps* kWarpSize)
    GeneralGemv(const __grid_constant__ ProductArguments arguments) {
  __shared__ float warp_sums[kGeneralWarps][kGeneralBatch][kPanelRows];

  const TileFormat& format = arguments.format;
  const ProductJob job = BeginJob(arguments.jobs);
  const int panel = static_cast<int>(blockIdx.y);
  const unsigned first_row = blockIdx.x * kGeneralBatch;
  if (panel * kPanelRows >= job.matrix.rows || first_row >= job.operand_rows)
    return EndWithoutWork(arguments.jobs);
  const unsigned batch = min(kGeneralBatch, job.operand_rows - first_row);
  const float* input =
      reinterpret_cast<const float*>(job.staged) + int64_t{first_row} * format.padded_columns();
  WaitForPreviousKernel();
  if (WereDropped(arguments.jobs)) return;

  float sums[kGeneralBatch][2] = {};
  for (int tile = static_cast<int>(threadIdx.y); tile < format.tiles; tile += kGeneralWarps) {
    ForEachRun<kElement>(format, job.matrix, panel, tile, [&](int half, int position, Run& run) {
#pragma unroll
      for (int m = 0; m < kGeneralBatch; ++m) {
        if (m >= batch) break;
        Run x;
        LoadRun(FloatType::kF32, input + m * format.padded_columns() + position, x);
#pragma unroll
        for (int i = 0; i < kRunLength; ++i) sums[m][half] = fmaf(run[i], x[i], sums[m][half]);
      }
    });
  }

  // Four neighbouring lanes share each pair of rows.
#pragma unroll
  for (int i = 0; i < 2 * kGeneralBatch; ++i) {
    float sum = sums[i / 2][i % 2];
    sum += __shfl_xor_sync(~0U, sum, 1);
    sum += __shfl_xor_sync(~0U, sum, 2);
    if (threadIdx.x % 4 == 0) warp_sums[threadIdx.y][i / 2][threadIdx.x / 4 * 2 + i % 2] = sum;
  }
  __syncthreads();

  const int thread = static_cast<int>(ThreadInBlock());
  const int m = thread / kPanelRows;
  const int row = thread % kPanelRows;
  if (m >= batch) return;
  float sum = 0;
  for (const auto& part : warp_sums) sum += part[m][row];
  Epilogue(job, static_cast<int>(first_row) + m, panel * kPanelRows + row).Write(Finish(job), sum);
}

}  // namespace

Kernel GeneralKernel(Element element) {
  return VisitElement(element, [](auto constant) { return AddressOf(GeneralGemv<constant()>); });
}

}  // namespace qlinear::cuda

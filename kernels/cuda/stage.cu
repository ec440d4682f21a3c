// Brings input rows to a product: from host memory or from an earlier product, through any gate,
// into the operand type and the matrix's column order. This kernel is also the upload.
#include "kernels/cuda/job.cuh"
#include "kernels/cuda/ptx.cuh"

namespace qlinear::cuda {
namespace {

// Columns past the end are zeros.
__device__ void ReadRun(const StageJob& job, const uint8_t* row, int first, Run& run) {
  const Gate& gate = job.input.gate;
  if (gate.stride == 0 && first < job.columns) {
    LoadRun(job.input.type, row + first * SizeOf(job.input.type), run);
  }
#pragma unroll
  for (int i = 0; i < kRunLength; ++i) {
    if (first + i >= job.columns) {
      run[i] = 0;
    } else if (gate.stride != 0) {
      const float* values = reinterpret_cast<const float*>(row) + (first + i) * gate.stride;
      run[i] = gate.formula(values[0], values[gate.up_offset]);
    }
  }
}

__device__ void WriteRun(const StageJob& job, FloatType type, int row, int first, const Run& run) {
  const OutputRows staged{job.staged, job.padded_columns, type};
  if (job.position_of_column == nullptr) {
    StoreRun(type, staged.At(row, first), run);
    return;
  }
#pragma unroll
  for (int i = 0; i < kRunLength; ++i) {
    Store(type, staged.At(row, job.position_of_column[first + i]), run[i]);
  }
}

__global__ void __launch_bounds__(kStageThreads)
    Stage(const __grid_constant__ JobList<StageJob> jobs) {
  LetNextKernelStart();
  const StageJob job = LoadJob(jobs);
  const int row = static_cast<int>(blockIdx.y);
  const int first = static_cast<int>(blockIdx.x * kStageThreads + threadIdx.x) * kRunLength;
  if (row >= job.input.count || first >= job.padded_columns) return;
  const int source_row = job.input.SourceRow(row);
  WaitForPreviousKernel();

  Run run;
  ReadRun(job, job.input.RowData(source_row), first, run);
  if (job.staged_scales != nullptr && first == 0) {
    job.staged_scales[row] = job.input.scales[source_row];
  }
  if (job.operand != Operand::kSplitBF16) {
    WriteRun(job, TypeOf(job.operand), row, first, run);
    return;
  }
  // The clamp keeps the largest floats from rounding to infinity. The low term carries any NaN.
  constexpr float kLargestBF16 = 0x1.fep127F;
  Run high;
#pragma unroll
  for (int i = 0; i < kRunLength; ++i) {
    high[i] = __float2bfloat16_rn(fminf(fmaxf(run[i], -kLargestBF16), kLargestBF16));
    run[i] -= high[i];
  }
  WriteRun(job, FloatType::kBF16, 2 * row, first, high);
  WriteRun(job, FloatType::kBF16, 2 * row + 1, first, run);
}

}  // namespace

Kernel StageKernel() { return AddressOf(Stage); }

}  // namespace qlinear::cuda

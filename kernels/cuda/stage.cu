// Brings input rows to a product: from host memory or from an earlier product, through any gate,
// into the operand type and the matrix's column order. This kernel is also the upload.
#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/jobs.cuh"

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

using Moves = ColumnMove[kRunLength];

// Trades values within the block, so that neighbouring threads hold neighbouring positions. A
// warp's stores then fall into a few cache sectors, rather than one each.
__device__ void SortByPosition(const Moves& moves, Run& run) {
  __shared__ __align__(16) Run runs[kStageThreads];
  memcpy(runs[threadIdx.x], run, sizeof(Run));
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kRunLength; ++i) {
    const unsigned column = moves[i].column;
    run[i] = runs[column / kRunLength % kStageThreads][column % kRunLength];
  }
}

__device__ void WriteRun(const StageJob& job, FloatType type, int row, int first,
                         const Moves& moves, const Run& run) {
  const auto address = [&](int position) {
    return job.staged + (job.operand == Operand::kF32
                             ? 4 * (int64_t{row} * job.padded_columns + position)
                             : job.layout().ValueAt(row, position));
  };
  if (job.moves == nullptr) {
    if (first >= job.padded_columns) return;
    if (!job.for_gemm) return StoreRun(type, address(first), run);
#pragma unroll
    for (int i = 0; i < kRunLength; i += 2)
      As<uint32_t>(address(first + i)) = NarrowPair(type, run[i], run[i + 1]);
    return;
  }
#pragma unroll
  for (int i = 0; i < kRunLength; ++i) {
    if (moves[i].position >= 0) Store(type, address(moves[i].position), run[i]);
  }
}

// The clamp keeps the largest floats from rounding to infinity. The low term carries any NaN.
__device__ float HighTerm(float value) {
  constexpr float kLargestBF16 = 0x1.fep127F;
  return __float2bfloat16_rn(fminf(fmaxf(value, -kLargestBF16), kLargestBF16));
}

// Of the operands as they are rounded, because the offsets cancel much of the product. A split
// row's sums all go with its high term. Rows are whole warps long.
__device__ void WriteSums(const StageJob& job, int row, int first, const Run& run) {
  const int terms = TermsOf(job.operand);
  float sum = 0;
#pragma unroll
  for (const float value : run) {
    const float high = HighTerm(value);
    sum += terms == 1 ? value : high + static_cast<float>(__float2bfloat16_rn(value - high));
  }
  sum += __shfl_xor_sync(~0U, sum, 1);
  const int term = static_cast<int>(threadIdx.x % 2);
  if (term >= terms) return;
  if (term == 1) sum = 0;
  const auto write = [&](bool past_tf32, float value) {
    As<float>(job.staged + job.layout().SumAt(terms * row + term, first, past_tf32)) = value;
  };
  write(false, sum);
  write(true, sum - __uint_as_float(__float_as_uint(sum) & 0xffffe000));
}

// A decode call pays for every instruction, so its kernels know nothing of the GEMM.
template <int kJobs, bool kAnyForGemm>
__global__ void __launch_bounds__(kStageThreads)
    Stage(const __grid_constant__ Jobs<StageJob, kJobs> jobs) {
  LetNextKernelStart();
  StageJob job = BeginJob(jobs);
  job.for_gemm &= kAnyForGemm;
  const int row = static_cast<int>(blockIdx.y);
  const int block_first = static_cast<int>(blockIdx.x) * kStageColumns;
  const int first = block_first + static_cast<int>(threadIdx.x) * kRunLength;
  if (row >= job.input.count || block_first >= job.padded_columns) return EndWithoutWork(jobs);
  const int source_row = job.input.SourceRow(row);
  Moves moves;
  if (job.moves != nullptr) {
#pragma unroll
    for (int i = 0; i < kRunLength; ++i) {
      LoadOnce(job.moves + block_first + i * kStageThreads + threadIdx.x, As<uint2>(moves + i));
    }
  }
  WaitForPreviousKernel();

  Run run;
  ReadRun(job, job.input.RowData(source_row), first, run);
  if (job.has_sums && first < job.columns) WriteSums(job, row, first, run);
  if (job.moves != nullptr) SortByPosition(moves, run);
  if (job.staged_scales != nullptr && first == 0) {
    job.staged_scales[row] = job.input.scales[source_row];
  }
  if (job.operand != Operand::kSplitBF16) {
    WriteRun(job, TypeOf(job.operand), row, first, moves, run);
    return;
  }
  Run high;
#pragma unroll
  for (int i = 0; i < kRunLength; ++i) {
    high[i] = HighTerm(run[i]);
    run[i] -= high[i];
  }
  WriteRun(job, FloatType::kBF16, 2 * row, first, moves, high);
  WriteRun(job, FloatType::kBF16, 2 * row + 1, first, moves, run);
}

}  // namespace

Kernel StageKernel(size_t jobs, bool any_for_gemm) {
  if (any_for_gemm) return AddressOf(Stage<kMaxCarriedJobs, true>);
  return jobs == 1 ? AddressOf(Stage<1, false>) : AddressOf(Stage<kMaxCarriedJobs, false>);
}

}  // namespace qlinear::cuda

// y = x · Wᵀ for every tuned format, and batches that the memory bounds.
//
// A block takes one or two panels. Their tiles are dealt into slices, each warp sums whole slices,
// and the block adds those up. The count of slices belongs to the layer, so no choice of launch
// changes a bit of the result.
//
// A warp loads a tile straight into registers and uses it at once, and other warps fill the wait.
// That measured faster than deeper pipelines, whether in registers or through cp.async. What a
// small layer pays for is each instruction before its first load and after its last.
#pragma once

#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/gemv/warp_sum.cuh"
#include "kernels/cuda/jobs.cuh"

namespace qlinear::cuda {

// The sum of `count` slices that lie kStride apart, in the order that kBundleSlices describes.
// `count` is a power of two up to kMost. Each doubling's loads are in flight together.
template <unsigned kStride, unsigned kMost>
__device__ float SumSlices(const float* slices, unsigned count) {
  if constexpr (kMost == 1) {
    return *slices;
  } else {
    constexpr unsigned kHalf = kMost / 2;
    constexpr unsigned kTogether = kHalf < kBundleSlices ? 1 : kBundleSlices;
    float sum = SumSlices<kStride, kHalf>(slices, count);
    if (count < kMost) return sum;
#pragma unroll
    for (unsigned i = kHalf; i < kMost; i += kTogether)
      sum += SumSlices<kStride, kTogether>(slices + i * kStride, kTogether);
    return sum;
  }
}

// Block: (kWarpSize, at most as many warps as slices). Shared memory: SliceBytes for each slice.
template <typename Sum, bool kFollowsParcel>
__global__ void __maxnreg__(Sum::kRegisters)
    TensorCoreGemv(const __grid_constant__ ProductArguments arguments) {
  constexpr BlockShape kShape = Sum::kShape;
  constexpr unsigned kRows = kShape.panels * kPanelRows;
  constexpr unsigned kOperandRows = kShape.batch_tiles * kBatchTile;
  constexpr unsigned kSliceFloats = SliceBytes(kShape) / sizeof(float);
  extern __shared__ __align__(16) float slice_sums[];
  __shared__ Epilogue epilogues[kOperandRows * kRows];
  __shared__ Finish finish;  // For a listed job: the loop has no registers to spare.

  const ProductJob& job = BeginJob<kFollowsParcel>(arguments.jobs);
  const unsigned first_row = blockIdx.y * kRows;
  const unsigned first_operand_row = blockIdx.x * kOperandRows;
  // The grid fits the largest job of the launch. A lone job need not wait for the answer.
  if ((kFollowsParcel || gridDim.z > 1) &&
      (first_row >= job.matrix.rows || first_operand_row >= job.operand_rows)) {
    if (kFollowsParcel) EndWithoutWork(arguments.jobs);
    return;
  }

  // The weights depend on no earlier kernel, so they can be on their way while one finishes.
  Sum sum(arguments.format, job.matrix);
  unsigned slice = threadIdx.y;
  unsigned tile = slice;
  sum.FetchWeights(tile);
  if (kFollowsParcel && threadIdx.x == 0 && threadIdx.y == 0) finish = Finish(job);
  WaitForPreviousKernel();
  sum.FindInput(job);
  sum.FetchInput(tile);
  if (kFollowsParcel && WereDropped(arguments.jobs)) return;

  const unsigned thread = ThreadInBlock();
  const unsigned threads = blockDim.y * kWarpSize;
  const unsigned is_split = arguments.terms - 1;
  const unsigned outputs =
      (min(kOperandRows, job.operand_rows - first_operand_row) >> is_split) * kRows;
#pragma unroll 1
  for (unsigned i = thread; i < outputs; i += threads) {
    epilogues[i] =
        Epilogue(job, (first_operand_row >> is_split) + i / kRows, first_row + i % kRows);
  }

  const unsigned tiles = arguments.format.tiles;
  const unsigned slices = job.slices;
#pragma unroll 1
  while (true) {
    sum.Add();
    tile += slices;
    if (tile >= tiles) {
      sum.Flush(slice_sums + slice * kSliceFloats, is_split != 0);
      slice += blockDim.y;
      if (slice >= slices) break;
      tile = slice;
    }
    sum.FetchWeights(tile);
    sum.FetchInput(tile);
  }
  __syncthreads();

#pragma unroll 1
  for (unsigned i = thread; i < outputs; i += threads) {
    const Epilogue epilogue = epilogues[i];
    const float* sums = slice_sums + (i / kRows << is_split) * SumPitch(kShape) + i % kRows;
    epilogue.Write(kFollowsParcel ? finish : Finish(job),
                   SumSlices<kSliceFloats, kMaxSlices>(sums, slices));
  }
}

}  // namespace qlinear::cuda
